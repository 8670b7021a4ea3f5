"""Readings that are wrong: strays, and LiDAR points of the background that show through a nearer thing."""

import numpy as np
from scipy.spatial import KDTree

from depthcli.geometry.arrays import Array
from depthcli.guiding.readings import Readings

NEIGHBOURS = 12
GAP = 0.12
"""In log depth."""
SAME_SURFACE = 0.06
"""In predicted log depth, beyond what the slope accounts for."""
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
    nearer, farther = np.minimum(measured, measured - predicted) > gap, np.maximum(measured, measured - predicted) < -gap
    is_stray = (nearer | farther).sum(1) >= NEIGHBOURS - (distances[:, -1] < 3)

    covers = nearer & (np.abs(predicted) < SAME_SURFACE)
    offsets = others.xy[at] - suspects.xy[:, None]
    surrounded = np.ones(len(suspects), bool)
    for along in (offsets[..., 0], offsets[..., 1], offsets.sum(2), offsets[..., 0] - offsets[..., 1]):
        surrounded &= (covers & (along > 0)).any(1) & (covers & (along < 0)).any(1)
    # In a map with no gaps, nothing can show through.
    found: Array = is_stray | (surrounded & (distances[:, 3] > 1.5 * distances[:, 0].min()) & (gap[:, 0] == GAP))
    return found
