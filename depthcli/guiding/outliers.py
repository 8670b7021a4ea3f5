"""Readings that are wrong: strays, and LiDAR points of the background that show through a nearer thing."""

import cv2
import numpy as np
from scipy.spatial import KDTree

from depthcli.geometry.arrays import Array, size_of
from depthcli.guiding.bending import bend
from depthcli.guiding.readings import Readings

NEIGHBOURS = 12
GAP = 0.12
"""In log depth."""
SAME_SURFACE = 0.06
"""In predicted log depth, beyond what the slope accounts for."""
LARGEST_ISLAND = 0.004
SPARSE = 0.02
"""A share of the image's side. With neighbours this far off, a lone reading may be a real thing that was missed."""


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
    """Booleans: small patches amid holes, far from where all the rest puts them. Reflections make them."""
    size = size_of(log_depth)
    labels, areas = components(guide > 0)
    small = areas < LARGEST_ISLAND * guide.size
    small[0] = False
    is_small = small[labels]
    mainland = (guide > 0) & ~is_small
    if not is_small.any() or mainland.mean() < 0.2:
        return np.zeros(guide.shape, bool)
    islands, rest = (Readings.from_map(guide, size, mask) for mask in (is_small, mainland))
    expected = islands.look_up(log_depth) + islands.look_up(bend(log_depth, rest.sample(20_000)))
    wrong = np.bincount(labels[is_small], np.abs(islands.log_depth - expected) > 3 * GAP, len(small))
    found: Array = (wrong > areas / 2)[labels]
    return found
