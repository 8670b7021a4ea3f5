"""Scores that need poses: how steady a video is, and how true a path and a surface are. Poses are camera to world."""

import numpy as np
from scipy.spatial import KDTree

from depthcli.geometry.arrays import Array
from depthcli.geometry.camera import Camera
from depthcli.geometry.flow import sample
from depthcli.geometry.motion import reproject

STEP = 4
THRESHOLD, CELL = 0.05, 0.02
"""Metres: of the F-score, and the grid that evens out both clouds' density."""


def steadiness(before: Array, after: Array, motion: Array, camera: Camera) -> dict[str, float]:
    """From two maps of depth, and the motion from the first camera's axes to the second's."""
    x, y, expected = reproject(*camera.subsampled(STEP).rays(), 1 / before[::STEP, ::STEP], motion, camera)
    with np.errstate(all="ignore"):
        differences = np.log(sample(1 / after, x, y, outside=np.nan) / expected)
    if not (differences := differences[np.isfinite(differences)]).size:
        return {}
    return {
        "scale_jump": 100 * abs(float(np.median(differences))),
        "disagreement": 100 * float(np.median(np.abs(differences))),
    }


def nearest_rotation(matrix: Array) -> Array:
    left, _, right = np.linalg.svd(matrix)
    rotation: Array = left @ np.diag([1, 1, np.linalg.det(left @ right)]) @ right
    return rotation


def path_error(path: Array, truth: Array) -> float:
    """The absolute trajectory error of (N, 3) positions, after Umeyama's (1991) similarity."""
    path, truth = path - path.mean(0), truth - truth.mean(0)
    turned = path @ nearest_rotation(truth.T @ path).T
    scale = (turned * truth).sum() / (np.square(turned).sum() + 1e-30)
    return float(np.sqrt(np.square(scale * turned - truth).sum(1).mean()))


def thinned(points: Array) -> Array:
    cells = np.floor(points / CELL).astype(np.int64)
    return points[np.unique((cells[:, 0] << 42) + (cells[:, 1] << 21) + cells[:, 2], return_index=True)[1]]


def f_score(points: Array, truth: Array) -> float:
    if not (len(points) and len(truth)):
        return 0
    clouds = thinned(points), thinned(truth)
    precision, recall = (
        np.isfinite(KDTree(other).query(one, distance_upper_bound=THRESHOLD)[0]).mean()
        for one, other in (clouds, clouds[::-1])
    )
    return float(2 * precision * recall / (precision + recall + 1e-30))
