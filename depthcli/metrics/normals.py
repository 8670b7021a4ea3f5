"""How well the surfaces of a predicted depth map are oriented."""

import numpy as np

from depthcli.geometry.arrays import Array
from depthcli.geometry.camera import Camera
from depthcli.geometry.normals import NormalEstimator, plane_normals
from depthcli.metrics.pixelwise import angles, normal_metrics
from depthcli.metrics.results import Histogram, Metrics, Pooled

ANGLE_BINS_PER_DEGREE = 50
NORMAL_GRID_FOCAL = 260
"""Normals are compared on a grid with about this focal length: every second pixel of a Kinect."""
RIPPLE_STRIDE, FLAT_DEGREES = 4, 5


def score_normals(pred: Array, truth: Array, camera: Camera) -> Metrics:
    """Both maps go through one estimator, so a perfect prediction has no error, however noisy the truth."""
    step = max(1, round(camera.fx / NORMAL_GRID_FOCAL))
    here, right, below = np.s_[:-1:step, :-1:step], np.s_[:-1:step, 1::step], np.s_[1::step, :-1:step]
    if not truth[here].size:
        return {}
    grid = camera.cropped(0, 0, (camera.width - 1, camera.height - 1)).subsampled(step)
    estimator = NormalEstimator(truth[here], grid)
    usable = estimator.usable & (truth[right] > 0) & (truth[below] > 0)
    if not (count := int(np.count_nonzero(usable))):
        return {}
    true_normals = estimator.directions(truth[here])
    errors = angles(estimator.directions(pred[here]), true_normals)[usable]
    inverse = 1 / pred[here]
    one_pixel = plane_normals(inverse, (1 / pred[right] - inverse) * step, (1 / pred[below] - inverse) * step, grid)
    means = normal_metrics(errors) | {"pixel_normal_mean": float(angles(one_pixel, true_normals)[usable].mean())}
    bins = np.bincount((errors * ANGLE_BINS_PER_DEGREE).astype(np.intp), minlength=180 * ANGLE_BINS_PER_DEGREE + 2)
    return {
        **{name: Pooled(mean, count) for name, mean in means.items()},
        **_ripple(one_pixel, true_normals, usable),
        "normal_median": Histogram(bins, ANGLE_BINS_PER_DEGREE),
    }


def _ripple(pred: Array, truth: Array, usable: Array) -> Metrics:
    """How far the predicted normal turns from place to place where the true one does not."""
    pred, truth, usable = (maps[..., ::RIPPLE_STRIDE, ::RIPPLE_STRIDE] for maps in (pred, truth, usable))
    turns = []
    for here, there in ((np.s_[..., :-1], np.s_[..., 1:]), (np.s_[..., :-1, :], np.s_[..., 1:, :])):
        flat = usable[here] & usable[there] & (angles(truth[here], truth[there]) < FLAT_DEGREES)
        turns.append(angles(pred[here], pred[there])[flat])
    count = sum(map(len, turns))
    return {"ripple": Pooled(float(np.concatenate(turns).mean()), count)} if count else {}
