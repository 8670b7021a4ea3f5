"""Nothing is lost, and the JSON stays true, whatever else happens in the output folder."""

import errno
import json
import multiprocessing
import threading
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch

import depthcli
from depthcli import read_map
from depthcli.inference import files, writers
from depthcli.io.video_writer import VideoWriter
from support import noise_image, save

RED = np.full((48, 64, 3), (255, 100, 100), np.uint8)


def record(stem):
    return json.loads(Path(f"{stem}.json").read_text())


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }


def clip(count, frames=None):
    with VideoWriter(Path("clip.mp4"), Fraction(10)) as writer:
        for index in range(count):
            writer.write(index / 10, RED if frames is None else frames[index])
    return "clip.mp4"


def failing_on_call(number, function, error):
    calls = []

    def call(*arguments, **settings):
        calls.append(1)
        function(*arguments, **settings)
        if len(calls) >= number:
            raise error

    return call


def test_a_rerun_touches_only_what_it_was_asked_for(cli, brightness):
    flags = "predict", save("a.png", RED), "--model", brightness, "--out", "o"
    cli(*flags, "--format", "png16,ply", "--png-scale", 5000)
    save("o/a.ply", "edited")
    before = contents("o")
    cli(*flags, "--format", "npy", "--fov", 90)
    assert all(Path("o", name).read_bytes() == before[name] for name in ("a.ply", "a.depth.png"))
    found = record("o/a")
    assert (found["files"], found["intrinsics_source"], found["png_scale"]) == (["a.depth.npy"], "fov", 5000)
    assert [(old["files"], old["intrinsics_source"]) for old in found["earlier"]] == [
        (["a.depth.png", "a.ply"], "assumed")
    ]
    cli(*flags, "--format", "png16,ply", "--fov", 90)
    assert record("o/a")["files"] == ["a.depth.npy", "a.depth.png", "a.ply"] and "earlier" not in record("o/a")


@pytest.mark.parametrize("source", ["image", "video"])
def test_a_stopped_rerun_leaves_the_last_one_whole(brightness, monkeypatch, source):
    model, path = depthcli.load(brightness), clip(9) if source == "video" else save("a.png", RED)
    depthcli.predict_files(model, [path], "o", "preview,npy,ply")
    before = contents("o")
    stop = failing_on_call(5 if source == "video" else 1, writers.write_ply, KeyboardInterrupt)
    monkeypatch.setattr(writers, "write_ply", stop)
    with pytest.raises(KeyboardInterrupt):
        depthcli.predict_files(model, [path], "o", "preview,npy,ply", fov=90, colormap="turbo")
    assert contents("o") == before


def test_a_shorter_clip_leaves_no_stale_maps_and_keeps_other_formats(cli, brightness):
    cli("predict", clip(5), "--model", brightness, "--out", "o", "--format", "npy,ply")
    cli("predict", clip(3), "--model", brightness, "--out", "o", "--format", "npy", "--fov", 90)
    assert [len(list(Path("o/clip.frames").glob(pattern))) for pattern in ("*.npy", "*.ply")] == [3, 5]
    assert (record("o/clip")["frames"], record("o/clip.frames/000004")["files"]) == (3, ["000004.ply"])
    assert record("o/clip.frames/000000")["earlier"][0]["files"] == ["000000.ply"]


def test_a_clip_has_one_png_scale(cli, brightness):
    frames = [RED // shade for shade in (1, 1, 8, 8)]
    cli("predict", clip(4, frames), "--model", brightness, "--out", "o", "--format", "png16", "--fov", 3.5)
    scales = {record(f"o/clip.frames/{number:06d}")["png_scale"] for number in range(4)}
    assert (
        scales == {record("o/clip")["png_scale"]}
        and read_map(Path("o/clip.frames/000003.depth.png"), *scales).min() > 66
    )


def test_two_runs_into_one_folder_keep_all_their_maps(brightness, monkeypatch):
    for name in (f"{folder}/{number}.png" for folder in "xy" for number in range(6)):
        save(name, RED)
    planned, plan = threading.Barrier(2), files.plan_jobs
    monkeypatch.setattr(files, "plan_jobs", lambda *arguments: (plan(*arguments), planned.wait())[0])
    runs = [
        threading.Thread(target=depthcli.predict_files, args=(depthcli.load(brightness), f, "o", "npy")) for f in "xy"
    ]
    [run.start() for run in runs], [run.join() for run in runs]
    assert len({record(path.with_suffix(""))["source"] for path in Path("o").glob("*.json")}) == 12
    assert len(contents("o")) == 24


def test_a_full_disk_names_the_file_and_stops(cli, brightness, monkeypatch):
    for number in range(20):
        save(f"in/{number}.png", RED)
    monkeypatch.setattr(writers, "write_npy", failing_on_call(1, writers.write_npy, OSError(errno.ENOSPC, "No space")))
    told = cli("predict", "in", "--model", brightness, "--out", "o", "--format", "npy", status=1).stderr
    assert told == "Error: o/0.depth.npy: No space\n" and not contents("o")


def test_each_notice_comes_once_with_a_count(cli, brightness):
    for number in range(8):
        save(f"in/green{number}.png", RED * np.uint8([0, 1, 0])), save(f"in/bad{number}.png", b"broken")
    save("in/raw.cr3", b""), save("in/other.tga", RED)
    passed, errors, relative = cli("predict", "in", "--model", brightness, "--fov", 60, status=1).stderr.splitlines()
    assert "1 .cr3" in passed and "bad4.png and 3 more" in errors and relative.startswith("8 of 17 inputs")
    assert len(cli("predict", "in", "--model", brightness, "--out", "in/raw.cr3/o", status=1).stderr.splitlines()) == 1


def test_predict_files_works_at_once_and_leaves_the_callers_threads(brightness):
    class Watching(depthcli.progress.Progress):
        def track(self, items, title, total):
            for item in items:
                seen.append(torch.get_num_threads())
                yield item

    before, seen = torch.get_num_threads(), []
    torch.set_num_threads(2)
    try:
        inputs = [save(f"{number}.png", RED) for number in range(6)]
        depthcli.predict_files(depthcli.load(brightness), inputs, "o", "npy", progress=Watching())
    finally:
        torch.set_num_threads(before)
    assert len(list(Path("o").glob("*.npy"))) == 6 and seen == [2] * 6


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_can_predict(tiny_run):
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    model, image = depthcli.load(tiny_run), noise_image(640, 480)
    model.predict(image)
    child = multiprocessing.get_context("fork").Process(target=model.predict, args=(image,), daemon=True)
    child.start(), child.join(60)
    torch.set_num_threads(before)
    assert child.exitcode == 0
