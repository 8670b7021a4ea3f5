"""Fits a prediction to the readings, and drops the readings that are wrong."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from depthcli.geometry.arrays import Array, Size
from depthcli.geometry.morphology import widened
from depthcli.guiding.bending import bend
from depthcli.guiding.fitting import fit_inverse
from depthcli.guiding.nudging import nudged
from depthcli.guiding.outliers import GAP, among_their_like, components, find_islands, find_outliers
from depthcli.guiding.readings import Readings

DENSE = 0.3
"""A guide with this share of readings is a map with holes, not a set of points."""
BENDING_READINGS = 30_000
SOLID_SKY = 0.3
"""Where it has this share of the usual density of readings, what the model calls sky is not."""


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
    guide_count: int

    @property
    def is_map(self) -> bool:
        return self.guide_count > DENSE * self.guide.size

    def exact(self) -> Readings:
        """Those that are put back as they were, whatever the guide's size."""
        return self.points if self.is_map else Readings.from_map(self.guide, self.points.size) + self.points


def count_readings(guide: Array) -> int:
    return int(cv2.countNonZero(guide))


def is_dense(guide: Array) -> bool:
    return count_readings(guide) > DENSE * guide.size


def sampled(guide: Array, size: Size) -> Readings:
    """All of a sparse guide's readings, and some of a dense one's."""
    step = math.isqrt(count_readings(guide) // BENDING_READINGS)
    if step > 1 and (kept := guide[::step, ::step] > 0).any():
        rows, columns = kept.nonzero()
        return Readings.from_cells(guide, size, step * (rows * guide.shape[1] + columns))
    return Readings.from_map(guide, size)


def _suspects(guide: Array, size: Size) -> tuple[Array, Readings]:
    """The flat indices of readings that may be wrong, and the readings that are near them."""
    valid = guide > 0
    steps = cv2.medianBlur(guide, 3)
    steps -= guide
    suspect = valid & (np.abs(steps, out=steps) > GAP * guide)
    near = np.flatnonzero(valid & widened(suspect, 5))
    readings = Readings.from_cells(guide, size, near)
    return near[suspect.flat[near] & ~among_their_like(readings)], readings


def _without_outliers(guide: Array, log_depth: Array, size: Size) -> Array:
    cleaned = guide.copy()
    if is_dense(guide):
        cleaned.flat[find_islands(guide, log_depth)] = 0
    at, others = _suspects(cleaned, size)
    cleaned.flat[at[find_outliers(Readings.from_cells(cleaned, size, at), others, log_depth)]] = 0
    return cleaned if count_readings(cleaned) else guide


def _true_sky(sky: Array, readings: Readings) -> Array | None:
    if not sky.any():
        return None
    labels, areas = components(sky)
    density = np.bincount(readings.look_up(labels), minlength=len(areas)) / np.maximum(areas, 1)
    stays = density <= SOLID_SKY * density[0]
    return sky if stays[1:].all() else stays[labels]


def prepare(nearness: Array, guide: Array, points: Readings, shift_is_known: bool) -> Prepared:
    size = points.size
    readings = sampled(guide, size) + points
    inverse = fit_inverse(nearness, readings, shift_is_known)
    farthest = inverse.min(where=inverse > 0, initial=np.inf)
    log_depth = nudged(-np.log(np.maximum(inverse, farthest / 2, out=inverse), out=inverse), readings)
    guide = _without_outliers(guide, log_depth, size) if count_readings(guide) else guide
    kept = sampled(guide, size) + points
    sky = _true_sky(log_depth > -np.log(farthest / 1.2), kept)
    return Prepared(log_depth, bend(log_depth, kept), sky, guide, points, kept, count_readings(guide))
