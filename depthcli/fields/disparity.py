"""How far to the left each pixel lies in the next view of a rectified pair, in pixels of its own map."""

from typing import TYPE_CHECKING

import numpy as np

from depthcli.fields.base import Field, Motion
from depthcli.fields.inverse import as_inverse
from depthcli.geometry.arrays import Array, Size, size_of
from depthcli.geometry.resize import resize_image, resize_nearest
from depthcli.kinds import Kind
from depthcli.metrics.alignment import align_depth
from depthcli.metrics.pixelwise import depth_metrics, ordinal_metrics, stereo_metrics
from depthcli.metrics.protocol import Protocol, crop_slices
from depthcli.metrics.results import Metrics, Pooled, Scoring

if TYPE_CHECKING:
    from torch import Tensor

    from depthcli.fields.warp import Warp


class DisparityField(Field):
    motion = Motion.CROP

    def resize(self, values: Array, size: Size) -> Array:
        return resize_nearest(values, size) * np.float32(size[0] / values.shape[1])

    def resize_predicted(self, values: Array, size: Size) -> Array:
        return resize_image(values, size) * np.float32(size[0] / values.shape[1])

    def warp(self, cached: "Tensor", warp: "Warp") -> "Tensor":
        return warp.nearest(cached, 0) * warp.magnification(cached.shape[2])

    def score(self, pred: Array, truth: Array, scoring: Scoring) -> Metrics:
        protocol, crop = scoring.protocol, crop_slices(scoring.protocol.crop, size_of(truth))
        pred, truth = self.resize_predicted(as_inverse(pred, scoring.kind), size_of(truth))[crop], truth[crop]
        valid = protocol.in_range(truth)
        if scoring.kind != Kind.DISPARITY:
            return _score_as_inverse_depth(pred[valid], truth[valid])
        visible = scoring.other_field("visible")
        regions = {"": valid} if visible is None else {"": valid, "_noc": valid & (visible[crop] > 0)}
        metrics: Metrics = {}
        for suffix, scored in regions.items():
            if count := int(np.count_nonzero(scored)):
                for name, value in stereo_metrics(pred[scored], truth[scored]).items():
                    pooled = protocol.pooled_outliers and name != "epe"
                    metrics[name + suffix] = Pooled(value, count) if pooled else value
        return metrics


def _score_as_inverse_depth(pred: Array, disparity: Array) -> Metrics:
    """For a model that saw the left image alone. Only the metrics that need no unit are kept."""
    if not disparity.size:
        return {}
    depth = 1 / disparity
    aligned = align_depth(pred, depth, depth > 0, Kind.INVERSE, "scale-shift", Protocol(nearest=0))
    errors = depth_metrics(aligned, depth)
    return {"abs_rel": errors["abs_rel"], "delta1": errors["delta1"], **ordinal_metrics(pred, disparity)}
