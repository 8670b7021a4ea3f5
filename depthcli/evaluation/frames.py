"""Scores one frame: resize, crop, mask, align, clamp, measure."""

from dataclasses import dataclass, field

import numpy as np

from depthcli.data.dataset import Frame, Protocol, crop_slices
from depthcli.evaluation.alignment import to_metres
from depthcli.evaluation.metrics import OUTLIER_METRICS, angles, depth_metrics, normal_metrics, stereo_metrics
from depthcli.geometry.arrays import Array, size_of
from depthcli.geometry.camera import Camera
from depthcli.geometry.normals import NormalEstimator, plane_normals
from depthcli.geometry.resize import resize_image

ANGLE_BINS_PER_DEGREE = 50
NORMAL_GRID_FOCAL = 260
"""Normals are compared on a grid with about this focal length: every second pixel of a Kinect."""
RIPPLE_STRIDE, FLAT_DEGREES = 4, 5


@dataclass
class FrameScore:
    name: str
    scene: str
    metrics: dict[str, float] = field(default_factory=dict)
    """Empty if the frame has nothing to score."""
    weights: dict[str, int] = field(default_factory=dict)
    """Pixel counts, for the metrics that are pooled over the set."""
    angle_counts: Array | None = None
    """A histogram of normal errors, for their pooled median."""

    def add(self, metrics: dict[str, float], pooled_over: int | None = None) -> None:
        self.metrics |= metrics
        if pooled_over:
            self.weights |= dict.fromkeys(metrics, pooled_over)


def score_frame(frame: Frame, pred: Array, kind: str, alignment: str, protocol: Protocol) -> FrameScore:
    score = FrameScore(frame.name, frame.scene)
    truth = frame.read_target()
    size = size_of(truth)
    stretch = size[0] / pred.shape[1]
    rows, columns = crop = crop_slices(protocol.crop, size)
    pred, truth = resize_image(pred, size)[crop], truth[crop]
    if kind == "disparity":
        visible = frame.visible()[crop] if frame.visible else None
        _score_disparity(score, pred * np.float32(stretch), truth, visible, protocol)
        return score

    scored = protocol.in_range(truth)
    if scored.any():
        pred = to_metres(pred, truth, scored, kind, alignment, protocol)
        score.add(depth_metrics(pred[scored], truth[scored]))
        if camera := frame.read_camera(size):
            _score_normals(score, pred, truth * scored, camera.cropped(columns.start, rows.start, size_of(truth)))
    return score


def _score_disparity(score: FrameScore, pred: Array, truth: Array, visible: Array | None, protocol: Protocol) -> None:
    known = protocol.in_range(truth)
    regions = {"": known} if visible is None else {"": known, "_noc": known & visible}
    for suffix, scored in regions.items():
        if count := int(np.count_nonzero(scored)):
            for name, value in stereo_metrics(pred[scored], truth[scored]).items():
                pooled = protocol.pooled_outliers and name in OUTLIER_METRICS
                score.add({name + suffix: value}, count if pooled else None)


def _score_normals(score: FrameScore, pred: Array, truth: Array, camera: Camera) -> None:
    """Both maps go through one estimator, so a perfect prediction has no error, however noisy the truth."""
    step = max(1, round(camera.fx / NORMAL_GRID_FOCAL))
    here, right, below = np.s_[:-1:step, :-1:step], np.s_[:-1:step, 1::step], np.s_[1::step, :-1:step]
    if not truth[here].size:
        return
    grid = camera.cropped(0, 0, (camera.width - 1, camera.height - 1)).subsampled(step)
    estimator = NormalEstimator(truth[here], grid)
    usable = estimator.usable & (truth[right] > 0) & (truth[below] > 0)
    if not (count := int(np.count_nonzero(usable))):
        return
    true_normals = estimator.directions(truth[here])
    errors = angles(estimator.directions(pred[here]), true_normals)[usable]
    inverse = 1 / pred[here]
    one_pixel = plane_normals(inverse, (1 / pred[right] - inverse) * step, (1 / pred[below] - inverse) * step, grid)
    score.add(normal_metrics(errors), count)
    score.add({"pixel_normal_mean": float(angles(one_pixel, true_normals)[usable].mean())}, count)
    _score_ripple(score, one_pixel, true_normals, usable)
    bins = (errors * ANGLE_BINS_PER_DEGREE).astype(np.intp)
    score.angle_counts = np.bincount(bins, minlength=180 * ANGLE_BINS_PER_DEGREE + 2)
    score.metrics["normal_median"] = median_angle(score.angle_counts)


def _score_ripple(score: FrameScore, pred: Array, truth: Array, usable: Array) -> None:
    """How far the predicted normal turns from place to place where the true one does not."""
    pred, truth, usable = (maps[..., ::RIPPLE_STRIDE, ::RIPPLE_STRIDE] for maps in (pred, truth, usable))
    turns = []
    for here, there in ((np.s_[..., :-1], np.s_[..., 1:]), (np.s_[..., :-1, :], np.s_[..., 1:, :])):
        flat = usable[here] & usable[there] & (angles(truth[here], truth[there]) < FLAT_DEGREES)
        turns.append(angles(pred[here], pred[there])[flat])
    if count := sum(map(len, turns)):
        score.add({"ripple": float(np.concatenate(turns).mean())}, count)


def median_angle(counts: Array) -> float:
    running = counts.cumsum()
    return int(running.searchsorted(running[-1] / 2)) / ANGLE_BINS_PER_DEGREE
