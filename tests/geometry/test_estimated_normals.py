import numpy as np
import pytest

from depthcli import Camera, estimate_normals
from depthcli.metrics.pixelwise import angles
from support import plane, room

CAMERA = Camera(520, 520, 100, 70, 160, 120)
TILT = np.array([0.5, 0.3, 0.8])


def errors(normals, truth):
    return angles(normals[normals.any(axis=-1)].T, np.asarray(truth, np.float32))


def test_a_plane_with_holes_is_exact():
    depth = plane(CAMERA, TILT, 2)
    holes = np.random.default_rng(0).random(depth.shape) < 0.05
    normals = estimate_normals(np.where(holes, np.float32(np.nan), depth), CAMERA)
    assert not normals[holes].any() and normals.any(axis=-1).mean() > 0.8
    assert errors(normals, TILT).max() < 0.05


def test_depth_in_coarse_steps_still_gives_the_plane():
    stepped = np.round(plane(CAMERA, TILT, 2) / 0.039) * np.float32(0.039)
    assert errors(estimate_normals(stepped, CAMERA), TILT).mean() < 8


def test_no_window_crosses_an_edge():
    depth = plane(CAMERA, (0, 0, 1), 1)
    depth[:, 80:] = plane(CAMERA, TILT, 3)[:, 80:]
    normals = estimate_normals(depth, CAMERA)
    assert errors(normals[:, :80], (0, 0, 1)).max() < 0.05 and errors(normals[:, 80:], TILT).max() < 0.05
    assert not normals[:, 76:84].any()


@pytest.mark.parametrize("shape", [(1, 9), (9, 1), (1, 1)])
def test_a_line_has_no_normals(shape):
    assert not estimate_normals(np.ones(shape, np.float32), Camera.centred(10, shape[::-1])).any()


def test_rendered_normals_agree_with_rendered_depth():
    frame = room((320, 240))
    estimated = estimate_normals(frame.read_target(), frame.camera)
    valid = estimated.any(axis=-1)
    assert valid.mean() > 0.7 and np.median(angles(estimated[valid].T, frame.normals()[valid].T)) < 0.1
