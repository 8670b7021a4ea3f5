"""Scores are of the right frames, by the right rule, and cost no file."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import depthcli
from depthcli.geometry.resize import resize_image
from support import TINY_DATA_FLAGS, millimetres, noise_image, rgbd_folder, save

SMALL = {"steps": 2, "batch_size": 2, "size": "64x48", "target_size": "32x24"}
SCENE = resize_image(noise_image(90, 50), (260, 140))


def scores(cli, *flags):
    return json.loads(cli("eval", *flags, "--json").stdout)


def pairs(root, count):
    for index in range(count):
        save(f"{root}/left/{index}.png", SCENE[index : index + 125, :237])
        save(f"{root}/right/{index}.png", SCENE[index : index + 125, 8:245])
        save(f"{root}/disparity/{index}.png", millimetres(8 * 256, 237, 125))
    save(f"{root}/dataset.toml", "disparity_scale = 256\ndepth_scale = 1000\nmax_depth = 5")


def test_the_default_split_goes_by_the_frames_not_the_datasets_name(cli, tmp_path):
    depthcli.train("simple", data="folder", root=rgbd_folder(tmp_path / "mine", 10), out="run", **SMALL)
    for index in range(10):
        (
            save(f"other/images/{index}.png", noise_image(seed=100 + index)),
            save(f"other/depth/{index}.npy", np.ones((48, 64))),
        )
        save(f"nyu/test/a/rgb_{index}.png", Path(f"mine/images/{index}.png").read_bytes())
        save(f"nyu/test/a/sync_depth_{index}.png", millimetres(2000))
    shutil.move("mine", "moved")
    found = scores(
        cli,
        "run",
        "--data",
        "folder:root=moved",
        "--data",
        "folder",
        "--data",
        "nyu",
        "--root",
        "other",
        "--root",
        "nyu",
    )
    assert [result["count"] for result in found["results"]] == [1, 10, 1]
    assert (
        "9 of these 10 frames were trained on"
        in cli("eval", "run", "--data", "folder:root=moved", "--split", "all").stderr
    )
    depthcli.train("simple", data="folder", root="other", init="run", hold_out=False, out="child", **SMALL)
    assert scores(cli, "child", "--data", "folder:root=moved")["count"] == 1
    assert "trained on all" in cli("eval", "child", "--data", "folder:root=other", status=2).stderr


def test_a_depth_limit_and_scale_leave_disparity_alone(cli):
    pairs("set", 1)
    save("p/0.disparity.npy", np.full((125, 237), 43.0))
    assert scores(cli, "--predictions", "p", "--data", "folder", "--root", "set")["metrics"]["epe"] == 35


def test_each_recording_keeps_its_own_limit(cli, tmp_path):
    for name, limit in (("near", 2.5), ("far", 10)):
        rgbd_folder(tmp_path / "set" / name, settings=f"scale = 1000\nmax_depth = {limit}")
        [save(f"p/{name}/images/{index}.depth.npy", np.ones((48, 64))) for index in range(4)]
    found = scores(cli, "--predictions", "p", "--data", "folder", "--root", "set")
    assert (found["count"], found["empty"]) == (6, 2)


def test_a_refused_pair_is_named_and_counted_in_scoring_and_training(cli):
    pairs("set", 12)
    for index in (0, 11):
        save(f"set/right/{index}.png", SCENE[14 - index : 139 - index, 8:245])
    done = cli("eval", "sgbm", "--data", "folder", "--root", "set", "--json")
    assert "left/11: " in done.stderr and [json.loads(done.stdout)[key] for key in ("count", "refused")] == [10, 2]
    save("set/right/11.png", SCENE[11:136, 8:245])
    told = cli("train", "stereo", "--data", "folder", "--root", "set", "--steps", 1, "--size", "64x48").stderr
    assert "left/0.png: " in told and "Skipped 1 of 11" in told


@pytest.mark.parametrize(
    ("folder", "headline", "bad"), [("trainingQ", "bad0_5_noc", 100), ("trainingH", "bad1_noc", 0)]
)
def test_middlebury_leads_with_the_leaderboards_threshold(cli, folder, headline, bad):
    for name, content in {"im0.png": SCENE, "im1.png": SCENE, "disp0GT.pfm": np.full((140, 260), 8.0)}.items():
        save(f"{folder}/Piano/{name}", content)
    save(f"{folder}/Piano/mask0nocc.png", np.full((140, 260), 255, np.uint8))
    save("p/im0.disparity.npy", np.full((140, 260), 8.75))
    found = scores(cli, "--predictions", "p", "--data", "middlebury", "--root", folder)
    assert next(iter(found["metrics"].items())) == (headline, bad) == (found["headline"], bad)


def test_depth_is_scored_against_inverse_labels_and_disparity(cli):
    depth = np.linspace(1, 9, 125 * 237, dtype=np.float32).reshape(125, 237)
    pairs("stereo", 1), save("stereo/disparity/0.png", np.uint16(256 * (50 / depth + 3)))
    save("photos/images/0.png", SCENE[:125, :237]), save("photos/inverse/0.png", np.uint8(255 * (9 / depth - 1) / 8))
    save("right/0.depth.npy", depth), save("wrong/0.depth.npy", depth[::-1])
    data = "--data", "folder:root=stereo", "--data", "folder:root=photos"
    results = scores(cli, "--predictions", "right", "--predictions", "wrong", *data)["results"]
    assert [round(result["metrics"]["misordered"]) for result in results] == [0, 100, 0, 100]
    assert results[0]["metrics"]["abs_rel"] < 1e-3


@pytest.mark.parametrize(
    "command",
    [
        "eval run --data folder --root list.csv --csv list.csv",
        "eval run --data folder --root list.csv --worst images/0.png",
        "eval run --data folder --root list.csv --csv run/config.toml",
        "data show folder --root list.csv --out depth/0.png",
        "report run --out run/model.safetensors",
        "report run --out mine.html",
    ],
)
def test_no_output_replaces_an_input_or_a_file_of_another_type(cli, tiny_run, tmp_path, command):
    shutil.copytree(tiny_run, "run"), rgbd_folder(tmp_path), save("mine.html", "<html>")
    save("list.csv", "image,depth\nimages/0.png,depth/0.png\n")
    before = (target := Path(command.split()[-1])).read_bytes()
    assert "will not be replaced" in cli(*command.split(), status=1).stderr and target.read_bytes() == before


def test_outputs_replace_their_own_earlier_selves_and_hold_no_escape_codes(cli, tiny_run):
    run = shutil.copytree(tiny_run, "a\x1b[2J")
    for _ in range(2):
        cli("eval", run, *TINY_DATA_FLAGS, "--csv", "s.csv", "--worst", "w.jpg"), cli("report", run, "--out", "r.html")
    assert "a\\x1b[2J," in Path("s.csv").read_text()
    assert "\x1b" not in cli("train", "hf:\x1b]0;x\x07", "--help").output
