import os
import shutil
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import depthcli
from depthcli import DepthcliError, UsageError
from depthcli.io import model_file
from depthcli.io.run_folder import RunFolder, claim_new_folder
from depthcli.training.learner import Learner
from support import TINY_FLAGS, TINY_RUN, noise_image, rgbd_folder, save, tiny_dinov2

LONG = ("simple", *TINY_FLAGS, "--steps", 250, "--save-every", 3, "--validate-every", 100)


def weights(folder):
    return load_file(Path(folder, "model.safetensors"))


def assert_same_weights(first, second):
    torch.testing.assert_close(weights(first), weights(second), rtol=0, atol=0)


def start(*arguments):
    return subprocess.Popen(
        [sys.executable, "-m", "depthcli", "train", *map(str, arguments)], stderr=subprocess.PIPE, text=True
    )


def wait_for_step(process, folder, step):
    run = RunFolder(Path(folder))
    while not (run.state.exists() and any(row["step"] >= step for row in run.read_rows())):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)


def test_a_run_learns_and_leaves_its_files(cli):
    cli("train", "simple", *TINY_FLAGS, "--steps", 60, "--validate-every", 100)
    run = RunFolder(Path("runs/simple-synthetic"))
    assert {"config.toml", "metrics.jsonl", "model.safetensors", "state.safetensors", "report.html"} <= {
        path.name for path in run.path.iterdir()
    }
    *training, validation = run.read_rows()
    assert training[-1]["loss"] < 0.8 * training[0]["loss"]
    assert validation["loss"] == pytest.approx(validation["loss_depth"] + 0.1 * validation["loss_normal"])
    assert (validation["step"], validation["split"], validation["count"]) == (60, "val", 2)


def test_an_existing_folder_is_never_overwritten(cli, tiny_run):
    tidied = shutil.copytree(tiny_run, "tidied", ignore=shutil.ignore_patterns("state.*"))
    save("mine/notes.txt", "precious")
    for folder, flags in ((tiny_run, []), ("mine", []), ("mine", ["--resume"]), (tidied, ["--resume"])):
        before = {path: path.read_bytes() for path in Path(folder).iterdir()}
        assert "is not empty" in cli("train", "simple", *TINY_FLAGS, "--out", folder, *flags, status=1).stderr
        assert before == {path: path.read_bytes() for path in Path(folder).iterdir()}
    assert [depthcli.train("simple", **TINY_RUN | {"steps": 1}).folder.name for _ in range(2)] == [
        "simple-synthetic",
        "simple-synthetic-2",
    ]


def test_a_runs_config_reproduces_it_and_options_override_it(cli, tiny_run):
    cli("train", "--config", tiny_run / "config.toml", "--out", "again")
    assert_same_weights("again", tiny_run)
    cli("train", "simple", "--config", tiny_run / "config.toml", "--epochs", 1, "--lr", 0.01, "--out", "other")
    config = tomllib.loads(Path("other/config.toml").read_text())
    assert (config["epochs"], config["steps"], config["lr"], config["batch_size"]) == (1, 0, 0.01, 4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("batchsize = 4", "no setting called 'batchsize'. Did you mean 'batch_size'?"),
        ("lr = 'fast'", "lr must be a number"),
        ("epochs = 2.5", "epochs must be a whole number"),
        ("lr = nan", "lr must be a number"),
        ("[data_options]\nroom = 3", "no option of synthetic called 'room'"),
        ("[model_options]\nwidth = 3", "no option of simple called 'width'"),
    ],
)
def test_wrong_settings_are_refused_by_name(cli, text, message):
    assert message in cli("train", "simple", "--data", "synthetic", "--config", save("c.toml", text), status=2).stderr
    assert not Path("runs").exists()


def test_resuming_after_kills_and_signals_ends_on_the_same_bits():
    assert start(*LONG, "--out", "alone").wait() == 0
    step = 0
    for number in (signal.SIGKILL, signal.SIGINT, signal.SIGKILL, signal.SIGTERM):
        process = start(*LONG, "--out", "troubled", "--resume")
        wait_for_step(process, "troubled", step + 10)
        process.send_signal(number)
        told = process.communicate()[1]
        step = RunFolder(Path("troubled")).read_rows()[-1]["step"]
        if number != signal.SIGKILL:
            assert process.returncode == 130 and "Stopped and saved" in told and "Traceback" not in told
    assert start("--resume", "--out", "troubled").wait() == 0
    assert_same_weights("alone", "troubled")
    steps = [row["step"] for row in RunFolder(Path("troubled")).read_rows() if row["split"] == "train"]
    assert steps == sorted(set(steps))


@pytest.mark.parametrize("optimizer", ["adamw", "muon", "sgd"])
@pytest.mark.parametrize("failing_write", [2, 5, 6])
def test_a_full_disk_in_the_middle_of_a_checkpoint_loses_nothing(monkeypatch, optimizer, failing_write):
    settings = TINY_RUN | {"save_every": 3, "optimizer": optimizer, "hold_out": False}
    monkeypatch.setattr("depthcli.training.logger.RunLogger.report", lambda *_: None)
    depthcli.train("simple", out="alone", **settings)
    writes, save_file = [], model_file.safetensors.torch.save_file

    def fill_disk(tensors, path, metadata):
        writes.append(path)
        if len(writes) == failing_write:
            path.write_bytes(b"half")
            raise OSError(28, "No space left on device")
        save_file(tensors, path, metadata)

    monkeypatch.setattr(model_file.safetensors.torch, "save_file", fill_disk)
    with pytest.raises(DepthcliError, match="No space left"):
        depthcli.train("simple", out="troubled", **settings)
    assert depthcli.load("troubled").card.training["steps"] in (3, 6, 9)
    depthcli.train(out="troubled", resume=True)
    assert_same_weights("alone", "troubled")


def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(monkeypatch):
    update = Learner._update

    def explode(self):
        update(self)
        if self.step == 7:
            next(self.network.parameters()).data.fill_(torch.nan)

    monkeypatch.setattr(Learner, "_update", explode)
    with pytest.raises(DepthcliError, match="stopped being finite by step 8"):
        depthcli.train("simple", out="run", save_every=4, **TINY_RUN)
    assert depthcli.load("run").card.training["steps"] == 4


def test_two_runs_cannot_share_a_folder():
    with RunFolder(Path("run")).locked(), pytest.raises(DepthcliError, match="another run is using"):
        depthcli.train("simple", out="run", resume=True, **TINY_RUN)


def test_a_resumed_run_keeps_its_settings_but_can_be_lengthened(tiny_run):
    shutil.copytree(tiny_run, "run")
    with pytest.raises(UsageError, match=r"started with lr = 0\.003"):
        depthcli.train(out="run", resume=True, lr=0.5)
    depthcli.train(out="run", resume=True, steps=14)
    assert depthcli.load("run").card.training["steps"] == 14


def test_init_starts_from_a_models_weights(tiny_run):
    depthcli.train("simple", out="run", init=tiny_run, **TINY_RUN | {"steps": 1, "lr": 0})
    assert torch.equal(weights("run")["depth.weight"], weights(tiny_run)["depth.weight"])
    with pytest.raises(UsageError, match="cannot start a eigen run"):
        depthcli.train("eigen", init=tiny_run, data="synthetic")


def test_a_moved_model_file_needs_nothing_else(tiny_run):
    image = noise_image()
    moved = depthcli.load(shutil.copy(tiny_run / "model.safetensors", "elsewhere.safetensors"))
    assert (moved.predict(image).values == depthcli.load(tiny_run).predict(image).values).all()


@pytest.mark.parametrize(
    ("header", "dropped", "message"),
    [
        ({"model": "gone", "package": "depthcli-gone"}, None, "Install the package 'depthcli-gone'"),
        ({"format": 99}, None, "format 99"),
        ({"format": "1"}, None, "not a format version"),
        ({"size": "big"}, None, "its size cannot be 'big'"),
        ({"size": [0, 10**9]}, None, "its size cannot be"),
        ({"fov": -3}, None, "its fov cannot be"),
        ({"kind": ["depth"]}, None, "its kind cannot be"),
        ({"options": 3}, None, "its options cannot be"),
        ({"options": {"width": 3}}, None, "m.safetensors: There is no option"),
        ({"reads": ["image", "smell"]}, None, "reads image and smell"),
        ({}, "depth.bias", "1 differ; the first is depth.bias"),
    ],
)
def test_a_model_file_that_does_not_fit(tiny_run, header, dropped, message):
    tensors, card = model_file.read_tensors(tiny_run / "model.safetensors")
    tensors.pop(dropped, None)
    model_file.write_tensors(Path("m.safetensors"), tensors, card | header)
    with pytest.raises(DepthcliError, match=message):
        depthcli.load("m.safetensors").predict(noise_image())


def test_a_damaged_model_file_is_refused(tiny_run):
    data = bytearray((tiny_run / "model.safetensors").read_bytes())
    data[-30_000:-10_000] = bytes(20_000)
    with pytest.raises(DepthcliError, match="it is damaged"):
        depthcli.load(save("m.safetensors", bytes(data)))


def test_resuming_refuses_edited_settings_and_data(cli, tmp_path):
    cli("train", "simple", "--data", "folder", "--root", rgbd_folder(tmp_path / "set"), "--steps", 4, "--out", "run")
    resume = "train", "--resume", "--out", "run"
    for path, old, new, status, cause in [
        (Path("run/config.toml"), "lr = 0.003", "lr = 0.3", 2, "started with lr = 0.003"),
        (Path("set/dataset.toml"), "1000", "5000", 1, "scale, range or camera have changed"),
    ]:
        text = path.read_text()
        save(path, text.replace(old, new))
        assert cause in cli(*resume, "--steps", 6, status=status).stderr
        save(path, text)
    assert "already taken 4 steps" in cli(*resume, "--steps", 3, status=2).stderr
    assert "steps = 4" in Path("run/config.toml").read_text()
    shutil.move("run/model.safetensors", "model.safetensors")
    cli(*resume)
    assert_same_weights("run", ".")


@pytest.mark.parametrize("foreign", [b"", "model.safetensors"])
def test_a_foreign_state_and_bad_rows_get_a_message(cli, tiny_run, foreign):
    shutil.copytree(tiny_run, "run")
    save("run/metrics.jsonl", '[1]\n{"step": "x", "split": "val"}\n{\n' + Path("run/metrics.jsonl").read_text())
    assert "line 2: not a row" in cli("report", "run").stderr
    save("run/state.safetensors", foreign and Path("run", foreign).read_bytes())
    assert "state.safetensors: cannot be read" in cli("train", "--resume", "--out", "run", status=1).stderr


def test_a_size_too_small_for_the_network_is_named(cli):
    assert "at least 32×32" in cli("train", "simple", *TINY_FLAGS, "--size", "1x1", status=2).stderr


def test_two_new_runs_get_two_folders():
    with claim_new_folder("a") as first, claim_new_folder("a") as second:
        assert (first.path.name, second.path.name) == ("a", "a-2")


@pytest.mark.parametrize("settings", [{"views": 2}, {"views": 0, "aspect": 2, "init": "first", "anchor": 0.1}])
def test_cached_features_and_fine_tuning_resume_on_the_same_bits(monkeypatch, settings):
    usual = TINY_RUN | {"size": "56x42", "model_options": {"encoder": tiny_dinov2()}, "steps": 14, "save_every": 3}
    monkeypatch.setattr("depthcli.training.logger.RunLogger.report", lambda *_: None)
    depthcli.train("dino", out="first", **usual | {"steps": 1})
    depthcli.train("dino", out="alone", **usual | settings)
    update = Learner._update
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Learner, "_update", lambda self: (update(self), 1 / (self.step - 11)))
        depthcli.train("dino", out="troubled", **usual | settings)
    depthcli.train(out="troubled", resume=True)
    assert_same_weights("alone", "troubled")


def test_reports_compare_runs_and_keep_names_as_text(cli, tiny_run):
    other = shutil.copytree(tiny_run, "<script>x")
    save(f"{other}/config.toml", (tiny_run / "config.toml").read_text().replace("seed = 0", "seed = 7"))
    cli("report", tiny_run, other)
    page = Path("comparison.html").read_text()
    assert "&lt;script&gt;x" in page and "<script" not in page and 'src="http' not in page
    assert "<td>seed<td>0<td>7" in page and page.count("data:image/jpeg") == 2
    assert "not a run folder" in cli("report", ".", status=1).stderr


@pytest.mark.skipif(sys.platform != "linux", reason="finds the other process through /proc")
def test_when_a_rank_dies_the_rest_stop_and_the_run_resumes():
    flags = *LONG, "--devices", 2, "--device", "cpu", "--out", "run", "--resume"
    leader = start(*flags)
    wait_for_step(leader, "run", 9)
    os.kill(int(Path(f"/proc/{leader.pid}/task/{leader.pid}/children").read_text().split()[0]), signal.SIGKILL)
    told = leader.communicate(timeout=60)[1]
    assert leader.returncode == 1 and "Another process of this run stopped" in told and "Traceback" not in told
    assert "Resuming at step" in start(*flags).communicate()[1]
    assert depthcli.load("run").card.training["steps"] == 250
