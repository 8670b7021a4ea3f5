"""From a prediction and readings of any density to depth in metres at the image's size."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from depthcli.geometry.arrays import Array, Size, size_of
from depthcli.geometry.resize import resize_nearest
from depthcli.guiding.bending import bend
from depthcli.guiding.fitting import fit_inverse
from depthcli.guiding.nudging import nudged
from depthcli.guiding.outliers import GAP, components, find_islands, find_outliers
from depthcli.guiding.propagation import Propagation
from depthcli.guiding.readings import Readings, cells_of, centres, grid_size, look_up

FIRST_CELLS = 128 * 96
"""The network is asked on a grid this fine, and then at each pixel along depth edges."""
DENSE = 0.3
"""A guide with this share of readings is a map with holes, not a set of points."""
EDGE_STEP = 0.06
BENDING_READINGS = 30_000
SOLID_SKY = 0.3
"""Where it has this share of the usual density of readings, what the model calls sky is not."""


class Completion(NamedTuple):
    depth: Array
    readings: int
    rejected: int
    abs_rel: float
    """Of the prediction against the readings, after one scale and shift."""


class Prepared(NamedTuple):
    log_depth: Array
    bend: Array
    sky: Array | None
    guide: Array
    """Without its outliers."""
    points: Readings
    """Those that were not given as a map."""
    kept: Readings
    """The points, and a sample of the guide."""


def _widened(mask: Array, side: int) -> Array:
    return cv2.dilate(mask.view(np.uint8), np.ones((side, side), np.uint8)).view(bool)


def _steps(values: Array) -> Array:
    return cv2.morphologyEx(values, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))


def sampled(guide: Array, size: Size) -> Readings:
    """All of a sparse guide's readings, and some of a dense one's."""
    valid = guide > 0
    if (step := math.isqrt(int(np.count_nonzero(valid)) // BENDING_READINGS)) > 1:
        rows, columns = np.ogrid[: len(guide), : guide.shape[1]]
        valid &= (columns % step == 0) & (rows % step == 0) if valid[::step, ::step].any() else True
    return Readings.from_map(guide, size, valid)


def _without_outliers(guide: Array, log_depth: Array) -> Array:
    if np.count_nonzero(guide) > DENSE * guide.size:
        guide = guide * ~find_islands(guide, log_depth)
    size, valid = size_of(log_depth), guide > 0
    suspect = valid & (np.abs(guide - cv2.medianBlur(guide, 3)) > GAP * guide)
    suspects, others = (Readings.from_map(guide, size, mask) for mask in (suspect, valid & _widened(suspect, 5)))
    cleaned = guide.copy()
    cleaned.flat[np.flatnonzero(suspect)[find_outliers(suspects, others, log_depth)]] = 0
    return cleaned if cleaned.any() else guide


def _true_sky(sky: Array, readings: Readings) -> Array | None:
    if not sky.any():
        return None
    labels, areas = components(sky)
    density = np.bincount(readings.look_up(labels), minlength=len(areas)) / np.maximum(areas, 1)
    stays = density <= SOLID_SKY * density[0]
    return sky if stays[1:].all() else stays[labels]


def prepare(nearness: Array, guide: Array, points: Readings, shift_is_known: bool) -> Prepared:
    size = size_of(nearness)
    readings = sampled(guide, size) + points
    inverse = fit_inverse(nearness, readings, shift_is_known)
    farthest = inverse.min(where=inverse > 0, initial=np.inf)
    log_depth = nudged(-np.log(np.maximum(inverse, farthest / 2, out=inverse), out=inverse), readings)
    guide = _without_outliers(guide, log_depth) if guide.any() else guide
    kept = sampled(guide, size) + points
    sky = _true_sky(log_depth > -np.log(farthest / 1.2), kept)
    return Prepared(log_depth, bend(log_depth, kept), sky, guide, points, kept)


def complete(image: Array, nearness: Array, guide: Array, points: Readings, shift_is_known: bool) -> Completion:
    """`nearness` is inverse depth of any scale, at the image's size. `guide` is metres at any size, or zeros."""
    size = size_of(nearness)
    guide = _shrunk(guide, size) if guide.size > nearness.size else guide
    given = int(np.count_nonzero(guide)) + len(points)
    found = prepare(nearness, guide, points, shift_is_known)
    valid = found.guide > 0
    count = int(np.count_nonzero(valid)) + len(points)
    is_map = valid.mean() > DENSE

    exact = points if is_map else Readings.from_map(found.guide, size) + points
    log_depth = _fill(image, found, exact, math.sqrt(nearness.size / count), is_map and guide.size > FIRST_CELLS)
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


def _fill(image: Array, found: Prepared, exact: Readings, spacing: float, on_guides_grid: bool) -> Array:
    size, guide = exact.size, found.guide
    measured = guide > 0 if guide.shape == found.log_depth.shape else np.False_
    if measured.all():
        return np.log(guide)
    if on_guides_grid and measured.ndim:  # its readings are put back afterwards, so half the size will do
        guide = resize_nearest(guide, grid_size(size, guide.size // 4))
    wanted = valid = guide > 0
    if on_guides_grid:  # only holes and edges need the network, and only the readings beside them
        coarse = np.log(guide, out=np.zeros_like(guide), where=valid)
        wanted, asked = valid & _widened(~valid | (_steps(coarse) > EDGE_STEP), 5), np.flatnonzero(~valid)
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
    disagreement = _steps(correction) / EDGE_STEP
    log_depth: Array = cv2.resize(coarse, size)
    corrected: Array = cv2.resize(correction, size)
    corrected += found.log_depth
    corrected -= log_depth
    corrected *= cv2.resize((1.5 - 2 * disagreement).clip(0, 1), size)
    log_depth += corrected
    edges = np.flatnonzero(resize_nearest((disagreement > 0.5) & (_steps(coarse) > 1.5 * EDGE_STEP), size) & ~measured)
    for part in np.array_split(edges, 1 + len(edges) // 2**18):
        log_depth.flat[part] = propagate(centres(part, size, size))
    return log_depth
