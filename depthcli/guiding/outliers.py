"""Readings that are wrong: strays, and LiDAR points of the background that show through a nearer thing."""

import cv2
import numpy as np
from scipy.spatial import KDTree

from depthcli.geometry.arrays import Array, size_of
from depthcli.geometry.resize import resize_nearest
from depthcli.guiding.readings import Readings, cells_of, grid_size

NEIGHBOURS, READINGS_IN_A_CELL = 12, 5
GAP = 0.12
"""In log depth."""
SAME_SURFACE = 0.06
"""In predicted log depth, beyond what the slope accounts for."""
LARGEST_ISLAND, SURROUNDING_CELLS, WINDOW = 0.004, 128 * 96, (17, 17)
SPARSE = 0.02
"""A share of the image's side. With neighbours this far off, a lone reading may be a real thing that was missed."""


def among_their_like(readings: Readings) -> Array:
    """Booleans: with enough others around them, and none a gap away. Those need no search for neighbours."""
    grid = grid_size(readings.size, 1 + len(readings) // READINGS_IN_A_CELL)
    cells, shape = cells_of(readings.xy, readings.size, grid), grid[::-1]
    least, most, around = np.full(shape, np.inf, np.float32), np.full(shape, -np.inf, np.float32), np.ones((3, 3), "u1")
    np.minimum.at(least.ravel(), cells, readings.log_depth)
    np.maximum.at(most.ravel(), cells, readings.log_depth)
    counts = np.bincount(cells, minlength=least.size).reshape(shape).astype(np.float32)
    are_many = cv2.boxFilter(counts, -1, (3, 3), normalize=False, borderType=cv2.BORDER_CONSTANT) > 2 * NEIGHBOURS
    return np.asarray((are_many & (cv2.dilate(most, around) < cv2.erode(least, around) + GAP)).take(cells))


def find_outliers(suspects: Readings, others: Readings, log_depth: Array) -> Array:
    """Booleans. `others` includes the suspects, and `log_depth` is predicted."""
    if len(others) <= 2 * NEIGHBOURS or not len(suspects):
        return np.zeros(len(suspects), bool)
    tree = KDTree(others.xy, balanced_tree=False, compact_nodes=False)
    distances, at = (found[:, 1:] for found in tree.query(suspects.xy, NEIGHBOURS + 1))
    predicted = suspects.look_up(log_depth)[:, None] - others.look_up(log_depth)[at]
    measured = suspects.log_depth[:, None] - others.log_depth[at]
    gap = GAP * np.maximum(1, distances[:, :4].mean(1, keepdims=True) / (SPARSE * max(others.size)))
    # A neighbour supports it either as it is, or once the predicted step between them is allowed for.
    nearer, farther = (
        np.minimum(measured, measured - predicted) > gap,
        np.maximum(measured, measured - predicted) < -gap,
    )
    is_stray = (nearer | farther).sum(1) >= NEIGHBOURS - (distances[:, -1] < 3)
    is_stray &= np.ptp(np.percentile(measured - predicted, [10, 90], axis=1), axis=0) < 2 * gap[:, 0]  # they agree

    covers = nearer & (np.abs(predicted) < SAME_SURFACE)
    offsets = others.xy[at] - suspects.xy[:, None]
    axes = offsets[..., 0], offsets[..., 1], offsets.sum(2), offsets[..., 0] - offsets[..., 1]
    flanked = np.all([(covers & (along > 0)).any(1) & (covers & (along < 0)).any(1) for along in axes], axis=0)
    # In a map with no gaps, nothing can show through.
    found: Array = is_stray | (flanked & (distances[:, 3] > 1) & (gap[:, 0] == GAP))
    return found


def components(mask: Array) -> tuple[Array, Array]:
    """A label for each pixel, and each label's area. Label 0 is all that lies outside the mask."""
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    return labels, statistics[:, cv2.CC_STAT_AREA]


def find_islands(guide: Array, log_depth: Array) -> Array:
    """Flat indices of small patches amid holes, far off the one surface that lies all around. Reflections make them."""
    labels, areas = components(guide > 0)
    small = areas < LARGEST_ISLAND * guide.size
    small[0] = False
    if not small.any():
        return np.empty(0, np.intp)
    at = np.flatnonzero(small[labels])
    grid = grid_size(size_of(guide), SURROUNDING_CELLS)
    around = resize_nearest(guide, grid) * ~small[resize_nearest(labels, grid)]
    errors = np.log(around, out=np.zeros_like(around), where=around > 0) - resize_nearest(log_depth, grid)
    islands = Readings.from_cells(guide, size_of(log_depth), at)
    cover, total, squares = (islands.look_up(cv2.blur((around > 0) * errors**power, WINDOW)) for power in range(3))
    mean, cover = total / (cover + 1e-9), cover + 1e-9
    is_amid_one_surface = (cover > 0.5) & (squares / cover - mean**2 < SAME_SURFACE**2)
    is_off = is_amid_one_surface & (np.abs(islands.log_depth - islands.look_up(log_depth) - mean) > 3 * GAP)
    found: Array = at[(np.bincount(labels.flat[at], is_off, len(areas)) > areas / 2)[labels.flat[at]]]
    return found
