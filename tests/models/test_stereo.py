import json
from pathlib import Path

import numpy as np
import pytest
import torch

import depthcli
from depthcli import DepthcliError, ModelSpec, Recipe
from depthcli.geometry.resize import resize_image
from depthcli_stereo.sgbm import fill_from_background
from support import TINY_DATA, noise_image, save

SCENE = resize_image(noise_image(90, 50), (260, 140))
LEFT, RIGHT = SCENE[:125, :237], SCENE[:125, 8:245]
CALIBRATION = "cam0=[500 0 118; 0 500 62; 0 0 1]\ndoffs=2\nbaseline=100\nwidth=237\nheight=125"


@pytest.mark.parametrize(
    ("flags", "metres"), [(["--intrinsics", 500, "--baseline", 0.1], 6.25), (["--intrinsics", "calib.txt"], 5)]
)
def test_a_shifted_pair_gives_its_disparity_and_depth(cli, flags, metres):
    save("calib.txt", CALIBRATION)
    cli(
        "predict",
        save("l.png", LEFT),
        "--right",
        save("r.png", RIGHT),
        "--out",
        "o",
        "--format",
        "npy,png16,ply,confidence",
        *flags,
    )
    is_off = np.abs(np.load("o/l.disparity.npy")[:, 10:] - 8) > 0.5
    is_trusted = depthcli.read_pixels(Path("o/l.confidence.png"))[:, 10:] > 0.8 * 255
    assert is_off.sum() <= 10 and not (is_off & is_trusted).any(), "only a corner may be off, and it must say so"
    assert np.median(np.load("o/l.depth.npy")) == pytest.approx(metres, rel=0.01)
    record = json.loads(Path("o/l.json").read_text())
    assert (record["kind"], record["png_scale"]) == ("disparity", 256)


@pytest.mark.parametrize(
    ("left", "right", "cause"),
    [
        (LEFT, RIGHT[:-1], "237×125 and the right is 237×124"),
        (RIGHT, LEFT, "swapped"),
        (LEFT, LEFT, "same view"),
    ],
)
def test_impossible_pairs_are_refused(left, right, cause):
    with pytest.raises(DepthcliError, match=cause):
        depthcli.load("sgbm").predict(left, right)


def test_a_pair_that_is_slightly_off_is_not():
    assert depthcli.load("sgbm").predict(LEFT, SCENE[2:127, 8:245]).values.shape == (125, 237)


@pytest.mark.parametrize("bars", [((20, 21), (0, 0)), ((0, 0), (30, 25))])
def test_black_bars_change_nothing_in_the_picture_and_have_no_confidence(bars):
    model, padded = depthcli.load("stereo"), [np.pad(view, (*bars, (0, 0))) for view in (LEFT, RIGHT)]
    clean, boxed = model.predict(LEFT, RIGHT), model.predict(*padded)
    assert boxed.image.shape == padded[0].shape and boxed.camera.size == padded[0].shape[1::-1]
    np.testing.assert_allclose(boxed.values, np.pad(clean.values, bars), atol=0.01)
    np.testing.assert_allclose(boxed.confidence, np.pad(clean.confidence, bars), atol=0.01)


def test_a_picture_that_lies_further_left_in_the_right_view_is_matched_to_its_edge():
    left, right = (np.pad(LEFT, ((0, 0), sides, (0, 0))) for sides in ((30, 10), (18, 22)))
    found = depthcli.load("stereo").predict(left, right)
    assert np.median(found.values[:, 30:40]) == pytest.approx(12, abs=0.3)
    assert not found.confidence[:, :30].any()


def test_folders_pair_by_name(cli):
    save("left/a.png", LEFT), save("right/a.bmp", RIGHT), save("left/b.png", LEFT)
    assert "right/b.png" in cli("predict", "left", "--right", "right", "--out", "o", "--format", "npy", status=1).stderr
    assert np.median(np.load("o/a.disparity.npy")) == pytest.approx(8, abs=0.1)


def test_holes_take_the_background():
    disparity = np.float32([[-1, 9, -1, -1, 4, -1], [-1] * 6])
    assert fill_from_background(disparity, disparity >= 0).tolist() == [[9, 9, 4, 4, 4, 4], [0] * 6]


def test_stereo_beats_sgbm_and_the_same_view_twice_wrecks_both(cli):
    data = "--data", "synthetic", "--rooms", 40, "--room-seed", 7
    found = json.loads(cli("eval", "stereo", "sgbm", *data, "--same-view", "--json").stdout)
    ours, ours_same, sgbm, sgbm_same = (result["metrics"]["bad2_noc"] for result in found["results"])
    assert ours < 0.7 * sgbm < 25 and min(ours_same, sgbm_same) > 90


@pytest.mark.parametrize("model", ["stereo", "sgbm"])
def test_the_range_is_in_pixels_of_the_whole_image(model):
    scene = resize_image(noise_image(100, 30), (520, 150))
    left, right = scene[:, :360], scene[:, 160:]
    found = depthcli.load(model, max_disparity=170).predict(left, right, size=180).values
    assert np.median(found[:, 170:]) == pytest.approx(160, abs=0.5)
    assert depthcli.load(model, max_disparity=32).predict(left, right, size=180).values.max() <= 32


class Mixer(depthcli.Network):
    size_multiple = 4

    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Conv2d(6, 1, 4, stride=4)

    def forward(self, views):
        values = self.layer(torch.cat([views.image, views.right], dim=1))
        return depthcli.Output(5 + values, confidence=values.sigmoid())


def test_a_stereo_network_trains_scores_and_exports(install):
    install(ModelSpec("mixer", "", Mixer, kind="disparity", recipe=Recipe(steps=4, batch_size=2, size=(32, 32))))
    depthcli.check_model("mixer")
    run = depthcli.train("mixer", data="synthetic", data_options=TINY_DATA).folder
    depthcli.export_onnx(run, "m.onnx")
    expected, found = (depthcli.load(model).predict(LEFT, RIGHT) for model in (run, "m.onnx"))
    np.testing.assert_allclose(found.values, expected.values, atol=0.01)
    np.testing.assert_allclose(found.confidence, expected.confidence, atol=0.01)


def test_sgbm_widens_its_search_for_a_near_scene():
    scene = resize_image(noise_image(100, 30), (520, 150))
    assert np.median(depthcli.load("sgbm").predict(scene[:, :360], scene[:, 160:]).values[:, 170:]) == pytest.approx(
        160
    )
