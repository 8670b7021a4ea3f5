"""From a prediction and readings of any density to depth in metres at the image's size."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from depthcli.geometry.arrays import Array, Size, size_of
from depthcli.geometry.morphology import morphological_gradient, widened
from depthcli.geometry.resize import resize_nearest
from depthcli.guiding.preparing import BENDING_READINGS, Prepared, count_readings, is_dense, prepare
from depthcli.guiding.propagation import NEIGHBOURS, Propagation
from depthcli.guiding.readings import Readings, cells_of, centres, grid_size, look_up
from depthcli.guiding.refinement import on_grid, refine
from depthcli.guiding.shrinking import shrunk_guide, shrunk_nearness, thinned_map

WORKING_CELLS, DETAIL = 1280 * 960, 3
"""A large image's map is made with this many cells, or this many times as fine as the network saw, and enlarged."""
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


def _working_size(size: Size, seen: Size, guide: Array) -> Size:
    grid = grid_size(size, max(WORKING_CELLS, DETAIL**2 * math.prod(seen)))
    is_finer = math.prod(grid) < guide.size < math.prod(size) and is_dense(guide)
    return size_of(guide) if is_finer else grid


def complete(
    image: Array, nearness: Array, seen: Size, guide: Array, points: Readings, shift_is_known: bool
) -> Completion:
    """`nearness` is inverse depth of any scale, at the image's size, from a network that saw it at the size `seen`.

    `guide` is metres at any size, or zeros.
    """
    size = points.size
    guide = shrunk_guide(guide, size) if guide.size > math.prod(size) else guide
    given = count_readings(guide) + len(points)
    is_propagated = given >= NEIGHBOURS  # with fewer it gains nothing, and prints the image's texture into the map
    nearness = shrunk_nearness(nearness, _working_size(size, seen, guide)) if is_propagated else nearness
    found = prepare(nearness, guide, points, shift_is_known)
    exact, valid, count = found.exact(), found.guide > 0, found.guide_count + len(points)
    log_depth = fill(image, found) if is_propagated else found.log_depth + cv2.resize(found.bend, size)
    if count >= FEWEST_REFINED and not found.guide_count == guide.size >= log_depth.size:
        refine(log_depth, on_grid(image, log_depth, found))
    depth = np.exp(log_depth, out=log_depth)
    if size_of(depth) != size:
        depth = cv2.resize(np.where(valid, found.guide, depth) if valid.shape == depth.shape else depth, size)
    if found.sky is not None:
        np.copyto(depth, np.inf, where=cv2.resize(found.sky * np.uint8(255), size) > 127)
    depth.flat[cells_of(exact.xy, size, size)] = np.exp(exact.log_depth)
    if guide.shape == depth.shape:
        np.copyto(depth, found.guide, where=valid)

    checked = found.kept.sample(BENDING_READINGS)
    abs_rel = float(np.abs(np.expm1(checked.look_up(found.log_depth) - checked.log_depth)).mean())
    return Completion(depth, given, given - count, abs_rel)


def fill(image: Array, found: Prepared) -> Array:
    """Log depth at the working size, by propagation."""
    size, working, guide = found.points.size, size_of(found.log_depth), found.guide
    spacing = math.sqrt(math.prod(size) / (found.guide_count + len(found.points)))
    on_guides_grid = found.is_map and guide.size > FIRST_CELLS
    is_put_back = size_of(guide) in (size, working)
    measured = resize_nearest(guide, working) > 0 if is_put_back else np.False_
    if measured.all():
        return np.log(resize_nearest(guide, working))
    if on_guides_grid and is_put_back:  # so half the size will do
        guide = thinned_map(guide, grid_size(size, measured.size // 4))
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
        return cv2.resize(coarse, working)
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
    log_depth: Array = cv2.resize(coarse, working)
    corrected: Array = cv2.resize(correction, working)
    corrected += found.log_depth
    corrected -= log_depth
    corrected *= cv2.resize((1.5 - 2 * disagreement).clip(0, 1), working)
    log_depth += corrected
    edges = np.flatnonzero(
        resize_nearest((disagreement > 0.5) & (morphological_gradient(coarse) > 1.5 * EDGE_STEP), working) & ~measured
    )
    for part in np.array_split(edges, 1 + len(edges) // 2**18):
        log_depth.flat[part] = propagate(centres(part, working, size))
    return log_depth
