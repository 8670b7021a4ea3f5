"""Fits a prediction to the truth, as far as their kinds leave its scale and shift open."""

import math

import numpy as np

from depthcli.errors import UsageError
from depthcli.geometry.arrays import Array
from depthcli.kinds import Kind
from depthcli.metrics.protocol import Protocol

ALIGNMENTS = ("none", "median", "scale-shift")
"""By the number of unknowns that each fits."""


def pick_alignment(kind: Kind, asked: str | None) -> str:
    usual = ALIGNMENTS[kind.unknowns]
    allowed = (usual,) if kind.grows_nearer else ALIGNMENTS
    if asked and asked not in allowed:
        raise UsageError(f"Maps of kind {kind} take --align {' or '.join(allowed)}, not {asked}.")
    return asked or usual


def describe_alignment(kind: Kind, alignment: str) -> str:
    space = "inverse depth" if kind.grows_nearer else "depth"
    return {
        "none": "no alignment",
        "median": "each image scaled by the ratio of medians",
        "scale-shift": f"each image scaled and shifted by least squares in {space}",
    }[alignment]


def fit_line(x: Array, y: Array) -> tuple[float, float]:
    """The scale and shift that take x closest to y."""
    mean_x, mean_y = float(x.mean(dtype=np.float64)), float(y.mean(dtype=np.float64))
    centred = x.astype(np.float64) - mean_x
    variance = float(np.square(centred).mean())
    scale = float((centred * (y - mean_y)).mean()) / variance if variance > 0 else 0
    return scale, mean_y - scale * mean_x


def align_depth(pred: Array, truth: Array, scored: Array, kind: Kind, alignment: str, protocol: Protocol) -> Array:
    """Fits on the scored pixels, then clamps to the protocol's range. `truth` is depth, and so is the result."""

    def farthest() -> float:
        return protocol.farthest if math.isfinite(protocol.farthest) else float(truth[scored].max())

    if kind.grows_nearer:
        scale, shift = fit_line(pred[scored], 1 / truth[scored])
        pred = 1 / np.maximum(pred * scale + shift, 1 / farthest())
    elif (infinite := np.isinf(pred)).any():
        pred, fitted = np.where(infinite, 0, pred), scored & ~infinite
        pred = np.where(infinite, np.float32(farthest()), _fitted(pred, truth, fitted, alignment))
    else:
        pred = _fitted(pred, truth, scored, alignment)
    return pred.clip(protocol.nearest, protocol.farthest)


def _fitted(pred: Array, truth: Array, scored: Array, alignment: str) -> Array:
    if alignment == "none" or not scored.any():
        return pred
    if alignment == "median":
        middle = float(np.median(pred[scored]))
        return pred * (float(np.median(truth[scored])) / middle if middle > 0 else 1)
    scale, shift = fit_line(pred[scored], truth[scored])
    return pred * scale + shift
