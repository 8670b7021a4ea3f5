"""From a prediction and readings of any density to depth in metres at the image's size."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from depthcli.geometry.arrays import Array, Size, size_of
from depthcli.geometry.morphology import morphological_gradient, widened
from depthcli.geometry.resize import resize_nearest
from depthcli.guiding.preparing import BENDING_READINGS, Prepared, prepare
from depthcli.guiding.propagation import Propagation
from depthcli.guiding.readings import Readings, cells_of, centres, grid_size, look_up
from depthcli.guiding.refinement import on_grid, refine

FIRST_CELLS = 128 * 96
"""The network is asked on a grid this fine, and then at each pixel along depth edges."""
EDGE_STEP = 0.06
FEWEST_REFINED = 30


class Completion(NamedTuple):
    depth: Array
    readings: int
    rejected: int
    abs_rel: float
    """Of the prediction against the readings, after one scale and shift."""


def complete(image: Array, nearness: Array, guide: Array, points: Readings, shift_is_known: bool) -> Completion:
    """`nearness` is inverse depth of any scale, at the image's size. `guide` is metres at any size, or zeros."""
    size = size_of(nearness)
    guide = _shrunk(guide, size) if guide.size > nearness.size else guide
    given = int(np.count_nonzero(guide)) + len(points)
    found = prepare(nearness, guide, points, shift_is_known)
    valid = found.guide > 0
    count = int(np.count_nonzero(valid)) + len(points)
    exact, log_depth = found.exact(), fill(image, found)
    if count >= FEWEST_REFINED and not (valid.shape == log_depth.shape and valid.all()):
        refine(log_depth, on_grid(image, log_depth, found))
    depth = np.exp(log_depth, out=log_depth)
    if found.sky is not None:
        depth[found.sky] = np.inf
    depth.flat[cells_of(exact.xy, size, size)] = np.exp(exact.log_depth)
    if guide.shape == depth.shape:
        np.copyto(depth, found.guide, where=valid)

    checked = found.kept.sample(BENDING_READINGS)
    abs_rel = float(np.abs(np.expm1(checked.look_up(found.log_depth) - checked.log_depth)).mean())
    return Completion(depth, given, given - count, abs_rel)


def _shrunk(guide: Array, size: Size) -> Array:
    """No reading of a sparse guide is lost unless a nearer one takes its pixel."""
    at, shrunk = np.flatnonzero(guide), np.full(size[::-1], np.inf, np.float32)
    np.minimum.at(shrunk.ravel(), cells_of(centres(at, size_of(guide), size), size, size), guide.ravel()[at])
    central = resize_nearest(guide, size)
    return np.where(central > 0, central, np.nan_to_num(shrunk, posinf=0))


def fill(image: Array, found: Prepared) -> Array:
    """Log depth at every pixel, by propagation."""
    size, guide = found.points.size, found.guide
    spacing = math.sqrt(found.log_depth.size / (np.count_nonzero(guide) + len(found.points)))
    on_guides_grid = found.is_map and guide.size > FIRST_CELLS
    measured = guide > 0 if guide.shape == found.log_depth.shape else np.False_
    if measured.all():
        return np.log(guide)
    if on_guides_grid and measured.ndim:  # its readings are put back afterwards, so half the size will do
        guide = resize_nearest(guide, grid_size(size, guide.size // 4))
    wanted = valid = guide > 0
    if on_guides_grid:  # only holes and edges need the network, and only the readings beside them
        coarse = np.log(guide, out=np.zeros_like(guide), where=valid)
        wanted, asked = (
            valid & widened(~valid | (morphological_gradient(coarse) > EDGE_STEP), 5),
            np.flatnonzero(~valid),
        )
    else:
        coarse = np.empty(grid_size(size, FIRST_CELLS)[::-1], np.float32)
        asked = np.arange(coarse.size)
    if on_guides_grid and not wanted.any():
        return cv2.resize(coarse, size)
    readings = Readings.from_map(guide, size, wanted) + found.points
    propagate = Propagation(
        image, found.log_depth, found.bend, readings, max(spacing, size[0] / guide.shape[1] * on_guides_grid)
    )
    coarse.flat[asked] = propagate(centres(asked, size_of(coarse), size))
    if coarse.size == found.log_depth.size:
        return coarse

    everywhere = centres(np.arange(coarse.size), size_of(coarse), size)
    correction = coarse - look_up(found.log_depth, everywhere, size).reshape(coarse.shape)
    # Where the correction is smooth, the prediction's own detail is right. Where the result is, it needs none.
    disagreement = morphological_gradient(correction) / EDGE_STEP
    log_depth: Array = cv2.resize(coarse, size)
    corrected: Array = cv2.resize(correction, size)
    corrected += found.log_depth
    corrected -= log_depth
    corrected *= cv2.resize((1.5 - 2 * disagreement).clip(0, 1), size)
    log_depth += corrected
    edges = np.flatnonzero(
        resize_nearest((disagreement > 0.5) & (morphological_gradient(coarse) > 1.5 * EDGE_STEP), size) & ~measured
    )
    for part in np.array_split(edges, 1 + len(edges) // 2**18):
        log_depth.flat[part] = propagate(centres(part, size, size))
    return log_depth
