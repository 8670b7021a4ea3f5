"""Turns a prediction into metres, as far as its kind leaves them open."""

import numpy as np

from depthcli.data.dataset import Protocol
from depthcli.errors import UsageError
from depthcli.geometry.arrays import Array

ALIGNMENTS = {
    "depth": ("none", "median", "scale-shift"),
    "relative": ("median", "scale-shift", "none"),
    "inverse": ("scale-shift",),
    "disparity": ("none",),
}
"""What each kind allows, the default first."""


def pick_alignment(kind: str, asked: str | None) -> str:
    if asked and asked not in ALIGNMENTS[kind]:
        raise UsageError(f"Predictions of kind {kind} take --align {' or '.join(ALIGNMENTS[kind])}, not {asked}.")
    return asked or ALIGNMENTS[kind][0]


def describe_alignment(kind: str, alignment: str) -> str:
    space = "inverse depth" if kind == "inverse" else "depth"
    return {
        "none": "no alignment",
        "median": "each picture scaled by the ratio of medians",
        "scale-shift": f"each picture scaled and shifted by least squares in {space}",
    }[alignment]


def _fit_line(x: Array, y: Array) -> tuple[float, float]:
    mean_x, mean_y = float(x.mean(dtype=np.float64)), float(y.mean(dtype=np.float64))
    centred = x.astype(np.float64) - mean_x
    variance = float(np.square(centred).mean())
    scale = float((centred * (y - mean_y)).mean()) / variance if variance > 0 else 0
    return scale, mean_y - scale * mean_x


def to_metres(pred: Array, truth: Array, scored: Array, kind: str, alignment: str, protocol: Protocol) -> Array:
    """Fits on the scored pixels, then clamps to the protocol's range."""
    if alignment == "median":
        middle = float(np.median(pred[scored]))
        pred = pred * (float(np.median(truth[scored])) / middle if middle > 0 else 1)
    elif alignment == "scale-shift":
        scale, shift = _fit_line(pred[scored], 1 / truth[scored] if kind == "inverse" else truth[scored])
        pred = pred * scale + shift
        if kind == "inverse":
            farthest = protocol.farthest if np.isfinite(protocol.farthest) else float(truth[scored].max())
            pred = 1 / np.maximum(pred, 1 / farthest)
    return pred.clip(protocol.nearest, protocol.farthest)
