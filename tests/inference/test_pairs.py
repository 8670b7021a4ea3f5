import io
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import depthcli
from depthcli import DepthcliError
from depthcli.geometry.resize import resize_image
from depthcli.inference.pairs import inspect_pair, parallax_of
from depthcli.inference.probe import probe_inputs
from support import noise_image


def texture(width, height, seed=0, grain=4):
    return resize_image(noise_image(width // grain, height // grain, seed), (width, height))


def scene(far=6, near=30, box=np.s_[100:220, 150:300]):
    """A box before a wall, by their disparities."""
    wall, front = texture(440, 300), texture(400, 300, seed=1)
    left, right = wall[:, :400].copy(), wall[:, far : far + 400].copy()
    rows, columns = box
    left[box] = right[rows, columns.start - near : columns.stop - near] = front[box]
    return left, right


def rolled(image, degrees):
    return np.asarray(Image.fromarray(image).rotate(degrees, Image.Resampling.BILINEAR))


def jpeg(image):
    file = io.BytesIO()
    Image.fromarray(image).save(file, "JPEG", quality=40)
    return np.asarray(Image.open(file))


def check_pair(left, right):
    return parallax_of(inspect_pair(left, right), left.shape[1::-1])


def refusal(left, right):
    with pytest.raises(DepthcliError) as caught:
        check_pair(left, right)
    return str(caught.value)


LEFT, RIGHT = scene()


@pytest.mark.parametrize("right", [RIGHT, RIGHT // 3, np.roll(RIGHT, 2, 0), jpeg(RIGHT)])
def test_a_good_pair_gives_its_nearest_things_parallax(right):
    assert check_pair(LEFT, right) == pytest.approx(30 / 400, abs=0.002)


@pytest.mark.parametrize("rows", [4, 7, 25, 120])
def test_an_offset_is_measured_either_way(rows):
    assert f"about {rows} pixels apart" in refusal(LEFT[rows:], RIGHT[:-rows])
    assert f"about {rows} pixels apart" in refusal(LEFT[:-rows], RIGHT[rows:])


def test_a_large_pair_is_held_to_the_same_rows():
    wide = texture(2960, 1992, grain=16)
    assert check_pair(wide[2:, :2880], wide[:-2, 80:]) == pytest.approx(80 / 2880, abs=0.001)
    assert "about 4 pixels apart" in refusal(wide[4:, :2880], wide[:-4, 80:])
    assert "a roll of 0.30 degrees" in refusal(wide[:, :2880], rolled(wide[:, 80:], 0.3))


@pytest.mark.parametrize("degrees", [1, -2, 5, -40, 90])
def test_a_roll_is_measured(degrees):
    found = re.search(r"rolled (\S+) degrees (\w+)", refusal(LEFT, rolled(RIGHT, degrees)))
    assert float(found[1]) == pytest.approx(abs(degrees), abs=0.2)
    assert found[2] == ("anticlockwise" if degrees > 0 else "clockwise")


@pytest.mark.parametrize(
    ("left", "right", "cause"),
    [
        (LEFT, RIGHT[:-1], "400×300 and the right is 400×299"),
        (LEFT, RIGHT[::-1, ::-1], "Turn it by 180"),
        (LEFT[50:], rolled(RIGHT, 1)[:-50], "against the left, and its rows are about 50 pixels apart"),
        (LEFT, RIGHT[::-1], "flipped upside down"),
        (LEFT, RIGHT[:, ::-1], "mirrored"),
        (LEFT, resize_image(RIGHT, (440, 330))[15:315, 20:420], "1.100 times as large"),
        (LEFT, texture(400, 300, seed=2), "too little in common"),
        (LEFT, 0 * RIGHT, "right image is blank"),
        (noise_image(400, 300) // 64, RIGHT, "left image is blank"),
        (0 * LEFT, 0 * RIGHT, "Both images are blank"),
        (RIGHT, LEFT, "swapped"),
        (*scene(far=0)[::-1], "swapped"),
        (LEFT, LEFT, "same view"),
        (LEFT, jpeg(LEFT), "same view"),
        (LEFT, (1.5 * LEFT).clip(0, 255).astype(np.uint8), "same view"),
        (LEFT[:48, :64], LEFT[:48, :64], "same view"),
        (RIGHT[:64, :96], LEFT[:64, :96], "swapped"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_fault_is_named(left, right, cause):
    assert cause in refusal(left, right)


def test_a_distant_scene_passes_for_one_small_near_thing():
    assert check_pair(*scene(far=0, near=8, box=np.s_[200:245, 100:145])) == pytest.approx(8 / 400, abs=0.002)


def test_a_distant_scene_passes_for_less_than_a_pixel_of_disparity():
    wide = texture(802, 600, grain=8)
    left, right = (resize_image(view, (400, 300)) for view in (wide[:, :800], wide[:, 1:801]))
    assert check_pair(left, right) == pytest.approx(0.5 / 400, abs=0.0005)


@pytest.mark.parametrize("resolution", ["64x48", "320x240"])
def test_rendered_pairs_pass_and_claim_no_more_parallax_than_they_have(resolution):
    for frame in depthcli.open_dataset("synthetic", task="stereo", rooms=8, resolution=resolution).frames:
        left = frame.read_image()
        assert check_pair(left, frame.read_right()) * left.shape[1] <= frame.read_target().max() + 1


@pytest.mark.parametrize("size", [(61, 97), (64, 48), (96, 64), (333, 211), (1280, 720)])
def test_the_probe_passes(size):
    assert check_pair(*probe_inputs(size, ("image", "right")).values()) * size[0] == pytest.approx(4, abs=0.5)


@pytest.mark.parametrize("size", [(1, 1), (1500, 3), (61, 97), (64, 48), (96, 64)])
def test_small_pairs_pass_without_evidence(size):
    assert check_pair(noise_image(*size), noise_image(*size, seed=1)) == 0


def test_threads_get_the_same_answers():
    def answers(_):
        return check_pair(LEFT, RIGHT), refusal(LEFT, rolled(RIGHT, 20))

    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(answers, range(3))) == {answers(None)}


@pytest.mark.parametrize(("resolution", "index"), [("320x240", 0), ("448x256", 40)])
def test_a_rendered_view_is_recognised_in_its_altered_copies(resolution, index):
    """Repeating texture and clipped edges give a few false matches along the rows."""
    view = (
        depthcli.open_dataset("synthetic", task="stereo", rooms=100, resolution=resolution).frames[index].read_image()
    )
    assert "same view" in refusal(view, jpeg(view))
    assert "same view" in refusal(view, (1.4 * view + 10).clip(0, 255).astype(np.uint8))
