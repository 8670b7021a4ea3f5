from dataclasses import replace

import numpy as np
import pytest
import torch

import depthcli
from depthcli import Camera, Dataset, Frame, Recipe
from depthcli.data.batches import Batches, Pick
from depthcli.data.feature_cache import FeatureCache
from depthcli.data.store import FrameStore
from support import plane

CAMERA = Camera(300, 330, 190, 100, 320, 240)
NORMAL = np.array([0.4, 0.2, 0.9]) / np.linalg.norm([0.4, 0.2, 0.9])
RECIPE = Recipe(size=(96, 96), target_size=(48, 48), zoom=2, rotation=15, colour=0)


def batches(dataset, recipe=RECIPE, keep_shape=True):
    store = FrameStore(dataset, dataset.frames, recipe, dataset.kind.reads, cached=False)
    return Batches([store], recipe, 0, 1 if keep_shape else None, torch.device("cpu"))


def wall(holes=0):
    """A tilted wall whose red channel is each point's distance from the camera, in 2 cm steps."""
    depth = plane(CAMERA, NORMAL, 2)
    image = np.zeros((240, 320, 3), np.uint8)
    image[..., 0] = np.linalg.norm(CAMERA.back_project(depth), axis=-1) * 50 + 0.5
    depth[np.random.default_rng(0).random(depth.shape) < 0.05] *= holes if holes != 0 else 1
    return Dataset([Frame("a", "a", lambda: image, lambda: depth, camera=CAMERA)])


def points_of(truth):
    cameras = [Camera(k[0, 0], k[1, 1], k[0, 2], k[1, 2], *truth.values.shape[:0:-1]) for k in truth.intrinsics.numpy()]
    return torch.tensor(
        np.stack([camera.back_project(depth.numpy()) for camera, depth in zip(cameras, truth.values, strict=True)])
    )


@pytest.mark.parametrize("keep_shape", [True, False])
def test_image_depth_normals_and_camera_stay_consistent(keep_shape):
    views, truth = batches(wall(), keep_shape=keep_shape).load([Pick(0, view) for view in range(24)])
    points, valid = points_of(truth), truth.normals.any(dim=1) & (truth.values > 0)
    assert valid.float().mean() > 0.85 and truth.intrinsics[:, 0, 0].std() > 5
    assert (truth.normals[:, 0, 24, 24] < 0).any(), "some are mirrored"
    # The wall is still a plane 2 m from the camera, with the normals that it is given.
    assert ((points * truth.normals.permute(0, 2, 3, 1)).sum(-1)[valid] - 2).abs().max() < 0.02
    painted = torch.nn.functional.avg_pool2d(views.image, 2)[:, 0] * 255 / 50
    assert (painted - points.norm(dim=-1))[valid].abs().max() < 0.04
    assert torch.allclose(views.intrinsics[:, 0, 0], 2 * truth.intrinsics[:, 0, 0])


def test_unknown_pixels_never_blend_into_known_ones():
    loaded = [batches(wall(holes)).load([Pick(0, 0), Pick(0, 1)])[1] for holes in (np.nan, np.inf, -1)]
    assert all(torch.equal(t.values, loaded[0].values) and torch.equal(t.normals, loaded[0].normals) for t in loaded)
    whole = batches(wall()).load([Pick(0, 0), Pick(0, 1)])[1].values
    assert ((loaded[0].values == whole) | (loaded[0].values == 0)).all() and (loaded[0].values != whole).any()


@pytest.mark.parametrize("has_right_target", [True, False])
def test_pairs_still_match_at_their_disparity(has_right_target):
    dataset = depthcli.open_dataset("synthetic", task="stereo", rooms=1, clutter=0)
    frame = dataset.frames[0] if has_right_target else replace(dataset.frames[0], right_target=None)
    recipe = Recipe(size=(192, 128), zoom=1.3, colour=0)
    views, truth = batches(dataset.replace(frames=[frame]), recipe).load([Pick(0, view) for view in range(12)])

    def mismatch(disparity):
        columns = (torch.arange(192) - disparity).round().long().clamp(0, 191)
        warped = views.right.gather(3, columns[:, None].expand(-1, 3, -1, -1))
        return (warped - views.image)[..., 60:].abs().mean((1, 2, 3))

    assert (mismatch(truth.values) < mismatch(truth.values + 2)).all()
    assert (mismatch(truth.values) < mismatch(truth.values - 2)).all()


def test_compression_changes_both_views_of_some_pairs_and_no_label():
    dataset = depthcli.open_dataset("synthetic", task="stereo", rooms=1, clutter=0, resolution="96x64")
    (plain, labels), (compressed, their_labels) = (
        batches(dataset, Recipe(size=(64, 48), jpeg=share)).load([Pick(0, view) for view in range(12)])
        for share in (0, 0.5)
    )
    left, right = ((compressed[key] - plain[key]).abs().mean((1, 2, 3)) for key in ("image", "right"))
    assert torch.equal(left > 0, right > 0) and 2 < (left > 0).sum() < 10 and left.max() < 0.05
    assert torch.equal(labels.values, their_labels.values)


def test_each_epoch_sees_each_frame_once():
    dataset = depthcli.open_dataset("synthetic", rooms=10, resolution="32x24")
    source = batches(dataset, replace(RECIPE, batch_size=4))
    epochs = [[pick[0] for step in steps for pick in source.picks(step)] for steps in (range(3), range(3, 6))]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(12)) and epochs[0] != epochs[1]


def test_encoded_views_are_encoded_once():
    encoded = []

    def encode(views):
        encoded.append(len(views.image))
        return views.image.mean((2, 3)).bfloat16()

    cache = FeatureCache(batches(wall()), encode)
    (first, truth), (again, same_truth) = cache.load([Pick(0, 0), Pick(0, 1)]), cache.load([Pick(0, 1), Pick(0, 0)])
    assert encoded == [1, 1]
    assert torch.equal(first.features, again.features.flip(0)) and torch.equal(first.image, again.image.flip(0))
    assert torch.equal(truth.normals, same_truth.normals.flip(0))
