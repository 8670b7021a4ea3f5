"""Depth along the optical axis, in metres or up to scale."""

import math
from typing import TYPE_CHECKING

from depthcli.fields.base import Field
from depthcli.geometry.arrays import Array, Size, size_of
from depthcli.geometry.resize import resize_depth
from depthcli.kinds import Kind
from depthcli.metrics.alignment import align_depth
from depthcli.metrics.normals import score_normals
from depthcli.metrics.pixelwise import depth_metrics
from depthcli.metrics.protocol import Crop, Protocol, crop_slices
from depthcli.metrics.results import Metrics, Scoring

if TYPE_CHECKING:
    from torch import Tensor

    from depthcli.fields.warp import Warp


class DepthField(Field):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        if name == Kind.DEPTH:  # the estimator's tolerance for noise is in metres
            self.implies = ("normals",)

    def trusted(self, values: Array, crop: Crop | None, protocol: Protocol) -> Array:
        values = super().trusted(values, crop, protocol)
        return values * (values <= protocol.farthest) if math.isfinite(protocol.farthest) else values

    def resize_predicted(self, values: Array, size: Size) -> Array:
        return resize_depth(values, size)

    def warp(self, cached: "Tensor", warp: "Warp") -> "Tensor":
        return warp.nearest(cached, 0) / warp.depth_ratio

    def score(self, pred: Array, truth: Array, scoring: Scoring) -> Metrics:
        """Resize, crop, mask, align, clamp, measure."""
        protocol, size = scoring.protocol, size_of(truth)
        rows, columns = crop = crop_slices(protocol.crop, size)
        pred, truth = resize_depth(pred, size)[crop], truth[crop]
        scored = protocol.in_range(truth)
        if not scored.any():
            return {}
        pred = align_depth(pred, truth, scored, scoring.kind, scoring.alignment, protocol)
        metrics: Metrics = {**depth_metrics(pred[scored], truth[scored])}
        if camera := scoring.camera(size):
            metrics |= score_normals(pred, truth * scored, camera.cropped(columns.start, rows.start, size_of(truth)))
        return metrics
