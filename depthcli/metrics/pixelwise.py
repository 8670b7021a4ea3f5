"""Errors of depth, normals and disparity, from the values at the scored pixels."""

import math

import numpy as np

from depthcli.geometry.arrays import Array

NORMAL_THRESHOLDS = {"normal_11_25": 11.25, "normal_22_5": 22.5, "normal_30": 30.0}
BAD_THRESHOLDS = {"bad0_5": 0.5, "bad1": 1, "bad2": 2, "bad3": 3}
ORDER_SAMPLES, ORDER_GAP = 1000, 0.05


def _share(mask: Array) -> float:
    return int(np.count_nonzero(mask)) / mask.size


def depth_metrics(pred: Array, truth: Array) -> dict[str, float]:
    """From the positive values at the scored pixels, as two vectors."""
    ratio = pred / truth
    log_ratio = np.log(ratio)
    error = np.abs(pred - truth)
    relative = error / truth
    worst = np.maximum(ratio, truth / pred, out=ratio)
    mae = float(error.mean())
    bias, log10 = float(log_ratio.mean()), float(np.abs(log_ratio).mean()) / math.log(10)
    log_ratio -= np.float32(bias)  # the variance about the mean cannot come out negative
    variance = float(np.square(log_ratio, out=log_ratio).mean())
    return {
        "abs_rel": float(relative.mean()),
        "sq_rel": float(np.multiply(relative, error, out=relative).mean()),
        "mae": mae,
        "rmse": math.sqrt(np.square(error, out=error).mean()),
        "rmse_log": math.sqrt(variance + bias**2),
        "silog": 100 * math.sqrt(variance),
        "log10": log10,
        **{f"delta{power}": _share(worst < 1.25**power) for power in (1, 2, 3)},
    }


def angles(first: Array, second: Array) -> Array:
    """Degrees between (3, ...) vectors of any length; exact near zero, where an arccosine is not."""
    (ax, ay, az), (bx, by, bz) = first, second
    cross = np.sqrt(np.square(ay * bz - az * by) + np.square(az * bx - ax * bz) + np.square(ax * by - ay * bx))
    degrees: Array = np.arctan2(cross, ax * bx + ay * by + az * bz) * np.float32(180 / math.pi)
    return degrees


def normal_metrics(errors: Array) -> dict[str, float]:
    shares = {name: 100 * _share(errors < limit) for name, limit in NORMAL_THRESHOLDS.items()}
    return {"normal_mean": float(errors.mean()), **shares}


def stereo_metrics(pred: Array, truth: Array) -> dict[str, float]:
    error = np.abs(pred - truth)
    return {
        "epe": float(error.mean()),
        **{name: 100 * _share(error > pixels) for name, pixels in BAD_THRESHOLDS.items()},
        "d1": 100 * _share((error > 3) & (error > 0.05 * truth)),
    }


def ordinal_metrics(pred: Array, truth: Array) -> dict[str, float]:
    """The share of clearly separated pairs of pixels that are in the wrong order. Both vectors are inverse depth."""
    picked = np.random.default_rng(0).integers(len(truth), size=ORDER_SAMPLES)
    pred, truth = pred[picked], truth[picked]
    nearer = truth[:, None] - truth > ORDER_GAP * np.ptp(truth)
    return {"misordered": 100 * _share((pred[:, None] <= pred)[nearer])} if nearer.any() else {}
