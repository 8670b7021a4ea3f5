import numpy as np
import pytest

from depthcli import Camera, DepthcliError, depth_from_disparity
from depthcli.metrics.geometry import steadiness


def test_resizing_gives_scannets_depth_camera():
    colour = Camera(1169.621, 1167.105, 646.295, 489.927, 1296, 968)
    assert colour.resized((640, 480)).values == pytest.approx((577.591, 578.730, 318.905, 242.684), abs=5e-3)


def test_cropping_and_subsampling_keep_each_point_where_it_was():
    camera, depth = Camera(50, 60, 10.3, 30.1, 41, 37), np.random.default_rng(0).uniform(1, 3, (37, 41))
    points = camera.back_project(depth)
    np.testing.assert_allclose(
        camera.cropped(5, 7, (20, 10)).back_project(depth[7:17, 5:25]), points[7:17, 5:25], atol=1e-6
    )
    np.testing.assert_allclose(camera.subsampled(3).back_project(depth[::3, ::3]), points[::3, ::3], atol=1e-6)


def test_a_camera_of_numpys_numbers_works_as_one_of_pythons():
    camera, wall = Camera(*np.array([50.0, 50, 15.5, 11.5]), *np.array([32, 24])), np.ones((24, 32), np.float32)
    assert steadiness(wall, 1.1 * wall, np.eye(4), camera)["scale_jump"] == pytest.approx(9.53, abs=0.01)


def test_field_of_view():
    assert Camera.from_fov(90, (200, 400)).values == pytest.approx((100, 100, 99.5, 199.5))
    assert Camera.from_long_fov(90, (200, 400)).fx == pytest.approx(200)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ((18, 18, 2000, 3000), "pixels, not millimetres"),
        ((3000, 3000, 5000, 3000), "principal point"),
        ((3000, 5, 2000, 3000), "points for decimals"),
        ((np.nan, 3000, 2000, 3000), "finite"),
    ],
)
def test_impossible_cameras(values, message):
    with pytest.raises(DepthcliError, match=message):
        Camera(*values, 4000, 6000).checked()


def test_depth_from_disparity():
    disparity = np.array([[8, 0, np.inf]], np.float32)
    assert depth_from_disparity(disparity, 500, 0.1).tolist() == [[6.25, 0, 0]]
    assert depth_from_disparity(disparity, 500, 0.1, doffs=2).tolist() == [[5, 0, 0]]
    assert depth_from_disparity(np.float32([1e-3, 2]), 500, 0.1).tolist() == [np.inf, 25]
    assert depth_from_disparity(np.float32([100]), 3997.684, 0.193001, 131.111) == pytest.approx(3.338, abs=1e-3)
