"""A smooth correction of log depth that follows measurements, and breaks at depth edges."""

import numpy as np
from scipy.linalg import solveh_banded
from scipy.spatial.distance import cdist

from depthcli.geometry.arrays import Array, Size, size_of
from depthcli.geometry.resize import resize_nearest
from depthcli.guiding.readings import Readings, cells_of, centres, grid_size

CELLS = 80 * 60
EDGE, WEAKEST_LINK = 0.015, 5e-4
"""A step in log depth between cells that halves their link."""
FIRMNESS = 10
"""The weight of a cell's readings against its link to one neighbour."""
FEW = 100
REACH, DEPTH_REACH, NOISE = 0.3, 0.7, 1e-3
"""Of the Gaussian process: a share of the image's side, a difference in log depth, and a share of its variance."""


def bend(log_depth: Array, readings: Readings) -> Array:
    """A coarse map to add."""
    grid = grid_size(readings.size, CELLS)
    coarse, cells = resize_nearest(log_depth, grid), cells_of(readings.xy, readings.size, grid)
    own = readings.look_up(log_depth)
    errors = readings.log_depth - own
    smooth = _gaussian_process(coarse, readings, own, errors) if len(readings) <= FEW else np.zeros_like(coarse)
    # A reading across an edge from its cell's centre says little about that cell.
    weights = 1 / (1 + ((own - coarse.ravel()[cells]) / (3 * EDGE)) ** 2)
    counts, sums = (
        np.bincount(cells, terms, coarse.size).reshape(coarse.shape)
        for terms in (weights, weights * (errors - smooth.ravel()[cells]))
    )
    share = FIRMNESS / np.maximum(counts, 1)
    return smooth + spread(coarse, counts * share, sums * share)


def spread(log_depth: Array, weights: Array, weighted_values: Array) -> Array:
    """Weighted least squares with an edge-weighted Laplacian (Levin et al., 2004), by a banded Cholesky solve."""
    if log_depth.shape[1] > log_depth.shape[0]:  # the band is as wide as a row
        return spread(log_depth.T, weights.T, weighted_values.T).T
    width, links = log_depth.shape[1], np.zeros((2, *log_depth.shape))
    links[0, :, :-1], links[1, :-1] = (
        WEAKEST_LINK + 1 / (1 + (np.diff(log_depth, axis=axis) / EDGE) ** 2) ** 1.5 for axis in (1, 0)
    )
    across, down = links.reshape(2, -1)
    bands = np.zeros((width + 1, log_depth.size), order="F")
    bands[0] = weights.ravel() + across + down + np.roll(across, 1) + np.roll(down, width) + 1e-9
    bands[1] -= across
    bands[width] -= down
    solved = solveh_banded(
        bands[: log_depth.size], weighted_values.ravel(), lower=True, overwrite_ab=True, check_finite=False
    )
    return np.asarray(solved, np.float32).reshape(log_depth.shape)


def _gaussian_process(coarse: Array, readings: Readings, own: Array, errors: Array) -> Array:
    """A Laplacian alone would rise to each of a few readings like a tent to its poles."""
    size: Size = readings.size

    def places(xy: Array, log_depth: Array) -> Array:
        return np.column_stack([xy / (REACH * max(size)), log_depth / DEPTH_REACH])

    def matern(first: Array, second: Array) -> Array:
        distance = cdist(first, second).astype(np.float32)
        kernel: Array = (1 + distance) * np.exp(-distance)
        return kernel

    measured, mean = places(readings.xy, own), errors.mean()
    weights = np.linalg.solve(matern(measured, measured) + NOISE * np.eye(len(errors)), errors - mean)
    everywhere = places(centres(np.arange(coarse.size), size_of(coarse), size), coarse.ravel())
    return np.asarray(mean + matern(everywhere, measured) @ weights, np.float32).reshape(coarse.shape)
