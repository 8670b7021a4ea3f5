"""Inverse depth up to scale and shift, as MiDaS and Depth Anything give it."""

from pathlib import Path

import numpy as np

from depthcli.fields.base import Field, Motion
from depthcli.geometry.arrays import Array, size_of
from depthcli.geometry.resize import resize_image
from depthcli.io.maps import read_stored
from depthcli.kinds import Kind
from depthcli.metrics.alignment import fit_line
from depthcli.metrics.pixelwise import ordinal_metrics
from depthcli.metrics.results import Metrics, Scoring

FARTHEST = np.float32(1e-6)


def as_inverse(pred: Array, kind: Kind) -> Array:
    return pred if kind.grows_nearer else 1 / np.maximum(pred, np.float32(1e-3))


class InverseField(Field):
    """Zero is a value here, the farthest. Since any shift is free, maps are lifted to keep zero for invalid."""

    motion = Motion.ROLL  # how depth changes as the camera pans depends on the unknown shift

    def read(self, path: Path, scale: float) -> Array:
        return self.convert(read_stored(path, coarse=True) / np.float32(scale))

    def convert(self, values: Array) -> Array:
        finite = np.isfinite(values)
        lifted = np.maximum(values - values.min(where=finite, initial=0), FARTHEST)
        return np.where(finite, lifted, 0).astype(np.float32, copy=False)

    def score(self, pred: Array, truth: Array, scoring: Scoring) -> Metrics:
        valid = self.valid(truth)
        pred, truth = resize_image(as_inverse(pred, scoring.kind), size_of(truth))[valid], truth[valid]
        if not truth.size or not (span := float(np.ptp(truth))):
            return {}
        scale, shift = fit_line(pred, truth)
        return {
            **ordinal_metrics(pred, truth),
            "inverse_mae": float(np.abs(pred * scale + shift - truth).mean()) / span,
        }
