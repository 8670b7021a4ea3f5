import cv2
import numpy as np
import pytest

import depthcli
from depthcli.geometry.resize import resize_image
from depthcli.inference.pairs import inspect_pair
from depthcli.inference.row_alignment import align_rows
from depthcli.inference.row_fit import RowFit
from support import noise_image


def lowered(image, *offset):
    shift = np.eye(2, 3) + np.outer((0, 1), offset)
    return cv2.warpAffine(image, shift, image.shape[1::-1], flags=cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REFLECT)


def wall(width, height):
    texture = resize_image(noise_image(width // 5, height // 5), (width + 12, height))
    return texture[:, :width].copy(), texture[:, 12:].copy()


@pytest.mark.parametrize("size", [(400, 300), (1000, 700)])
@pytest.mark.parametrize("offset", [(0, 0, 0.3), (0, 0, -2.2), (0.002, -0.001, -0.5)])
def test_an_offset_is_found_to_a_tenth_of_a_row(size, offset):
    left, right = wall(*size)
    found = align_rows(inspect_pair(left, lowered(right, *offset)), size)
    corners = np.array([(x, y, 1) for x in (0, size[0]) for y in (0, size[1])])
    assert corners @ found.offset == pytest.approx(corners @ offset, abs=0.1)


def test_rows_that_agree_are_left_alone_however_noisy_the_matches():
    assert align_rows(inspect_pair(*wall(400, 300)), (400, 300)) is None
    for seed in range(50):
        random = np.random.default_rng(seed)
        matches = random.uniform(0, 300, (40, 1, 2)) + random.normal(0, 0.3, (40, 2, 2))
        assert align_rows(RowFit(matches, np.array([0, 1, 0])), (400, 300)) is None


def test_a_rig_that_has_sagged_keeps_its_disparities_and_its_metres():
    frame = depthcli.open_dataset("synthetic", task="stereo", rooms=1, resolution=(448, 256), clutter=1).frames[0]
    left, right, truth = frame.read_image(), frame.read_right(), frame.read_target()
    model = depthcli.load("stereo")
    true, sagged = (model.predict(left, view, fov=60, baseline=0.1) for view in (right, lowered(right, 0, 0, 2.4)))
    bad = [(np.abs(found.values - truth) > 1).mean() for found in (true, sagged)]
    assert sagged.depth is not None
    assert bad[1] < 1.15 * bad[0]
