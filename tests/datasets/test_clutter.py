import numpy as np
import pytest
from scipy.ndimage import map_coordinates

import depthcli
from depthcli import DepthcliError
from depthcli.geometry.resize import resize_image
from depthcli_datasets.synthetic.clutter import Canvas, View, _draw, render_clutter, shrunk
from depthcli_datasets.synthetic.details import moulded, parts
from depthcli_datasets.synthetic.sheets import Sheet
from support import noise_image, save


def test_both_views_of_a_slanted_sheet_show_each_point_at_its_disparity():
    columns = np.tile(np.arange(120, dtype=np.float32), (8, 1))
    sheet = Sheet(-20, 0, np.dstack([columns] * 3), np.ones_like(columns), 4 + columns / 5)
    left, right = views = [
        Canvas(np.zeros((3, 8, 80), np.float32), np.zeros((8, 80), np.float32), np.zeros((8, 80), bool))
        for _ in range(2)
    ]
    for view, side in zip(views, (1, -1), strict=True):
        _draw(sheet, view, side, np.zeros((8, 80)), np.random.default_rng(0))
    x = np.arange(30, 80)
    assert np.interp(x - left.disparity[4, x], np.arange(80), right.image[0, 4]) == pytest.approx(
        left.image[0, 4, x], abs=0.3
    )
    assert left.disparity[4, x] == pytest.approx(4 + left.image[0, 4, x] / 5, rel=0.02)


def test_scenes_of_any_size_are_whole_and_repeatable():
    draw = np.random.default_rng(0)
    for seed, size in enumerate([(1, 1), *(tuple(draw.integers(1, 90, 2).tolist()) for _ in range(25))]):
        (left, right), (again, _) = (
            render_clutter(np.random.default_rng(seed), size, [], detail=seed % 2) for _ in range(2)
        )
        assert left.image.shape == right.image.shape == (*size[::-1], 3) and np.array_equal(left.image, again.image)
        assert min(left.disparity.min(), right.disparity.min()) > 0


def test_a_shrunk_view_averages_a_slope_but_not_across_an_edge_or_into_the_unlabelled():
    disparity = np.array([[10, 11, 10, 30, 0, 0, 0, 1], [10, 11, 10, 10, 0, 9, 1, 1]], np.float32)
    assert shrunk(View(noise_image(8, 2), disparity), 2).disparity.tolist() == [[5.25, 5, 0, 0.5]]


def test_a_supersampled_pair_matches_at_its_disparities():
    options = {"rooms": 1, "resolution": "160x96", "clutter": 1}
    frame, plain = (
        depthcli.open_dataset("synthetic", task="stereo", supersampled=share, **options).frames[0] for share in (1, 0)
    )
    left, right, (y, x) = frame.read_image().mean(2), frame.read_right().mean(2), np.nonzero(frame.visible())
    matched = [map_coordinates(right, [y, x - frame.read_target()[y, x] + off], order=1) for off in (-0.5, 0, 0.5)]
    assert np.argmax([np.corrcoef(left[y, x], values)[0, 1] for values in matched]) == 1
    assert left.shape == (96, 160) and not np.array_equal(frame.read_image(), plain.read_image())


def test_photos_become_textures(tmp_path):
    def images(**options):
        return [f.read_image() for f in depthcli.open_dataset("synthetic", task="stereo", rooms=1, **options).frames]

    with pytest.raises(DepthcliError, match="found no photos"):
        images(textures="photos")
    save("a/0.png", noise_image(3, 2)), save("b/0.png", 255 - noise_image(3, 2))
    assert not np.array_equal(images(textures="a"), images(textures="b"))


def test_a_photo_behind_the_clutter_matches_across_the_views_where_it_is_labelled():
    depth = np.full((96, 128), 8, np.float32)
    depth[30:70, 40:80] = 2
    save("scenery/images/a.png", resize_image(noise_image(32, 24), (128, 96)))
    save("scenery/depth/a.npy", depth)
    frames = depthcli.open_dataset(
        "synthetic", task="stereo", rooms=12, clutter=1, resolution="128x96", backdrops="scenery"
    )
    backed = [frame for frame in frames if frame.files]
    assert 2 < len(backed) < len(frames)
    errors = np.zeros(3)
    for frame in backed:
        left, right, disparity = frame.read_image().mean(2), frame.read_right().mean(2), frame.read_target()
        rows, columns = np.nonzero((frame.read("visible") > 0) & (disparity > 0))
        assert 0.005 < np.mean(disparity == 0) < 0.5
        for at, offset in enumerate((-0.5, 0, 0.5)):
            found = map_coordinates(right, [rows, columns - disparity[rows, columns] + offset], order=1, mode="nearest")
            errors[at] += 1 - np.corrcoef(found, left[rows, columns])[0, 1]
    assert errors.argmin() == 1


def test_a_moulded_thing_bulges_and_its_parts_stand_before_it():
    opacity = np.pad(np.ones((120, 160), np.float32), 1)
    flat = Sheet(7, 9, np.dstack([opacity] * 3), opacity, np.full_like(opacity, 10))
    bulging = [moulded(np.random.default_rng(seed), flat, 0.2).disparity for seed in range(8)]
    assert np.mean([disparity[20:-20, 20:-20].mean() - disparity[0].mean() for disparity in bulging]) > 0.5
    found = list(parts(np.random.default_rng(0), flat, 0.2, []))
    assert len(found) > 4 and all(part.disparity.min() > 10 and part.left >= 7 and part.top >= 9 for part in found)
