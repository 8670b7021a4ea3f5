"""Fits how the rows of a pair's right image lie against those of its left."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from depthcli.geometry.arrays import Array

INLIER_ROWS, FINEST = 0.75, 0.1
"""In rows: the most that an inlier is off, and the least error that is believed of a match."""
NEIGHBOURHOOD, STEEPEST = 40, 0.25
"""A match needs another within this many pixels, whose shift differs by at most this much for each."""


@dataclass(frozen=True)
class RowFit:
    matches: Array
    """(N, 2, 2): the inliers."""
    row: Array
    """The left image's row is `row @ (x, y, 1)` of the right one's pixel."""

    def __len__(self) -> int:
        return len(self.matches)

    @property
    def disparities(self) -> Array:
        return self.matches[:, 0, 0] - self.matches[:, 1, 0]

    @property
    def offsets(self) -> Array:
        """How much lower each match lies in the right image, by the fit."""
        return self.matches[:, 1, 1] - self.matches[:, 1] @ self.row[:2] - self.row[2]

    @property
    def residuals(self) -> Array:
        return self.matches[:, 1, 1] - self.matches[:, 0, 1] - self.offsets

    @property
    def roll(self) -> float:
        """Degrees by which the right image is turned anticlockwise."""
        return math.degrees(math.atan2(self.row[0], self.row[1]))

    @property
    def roll_error(self) -> float:
        """The roll's standard error in degrees, which is large where the matches lie near one line."""
        scatter = len(self) * np.cov(self.matches[:, 1].T) + np.eye(2)
        return math.degrees(max(FINEST, self.residuals.std()) * math.sqrt(np.linalg.inv(scatter)[0, 0]))

    @property
    def concordance(self) -> float:
        """The share of pairs of matches that keep their order along the row. A mirror reverses it."""
        left, right = (columns[:, None] - columns for columns in self.matches[..., 0].T)
        return int(np.count_nonzero(left * right > 0)) / max(1, int(np.count_nonzero(left * right)))

    @property
    def zoom(self) -> float:
        """How many times larger things are in the right image."""
        return 1 / math.hypot(*self.row[:2])


def coherent(matches: Array) -> Array:
    """Those that a neighbour bears out: a surface moves as a whole, and chance matches scatter."""
    places, shifts = matches[:, 0], matches[:, 1] - matches[:, 0]
    apart, differences = (np.linalg.norm(points[:, None] - points, axis=2) for points in (places, shifts))
    return matches[((apart > 0) & (apart < NEIGHBOURHOOD) & (differences < STEEPEST * apart)).any(1)]


def fit_rows(matches: Array, tolerance: float = INLIER_ROWS) -> RowFit:
    """By RANSAC (Fischler and Bolles, 1981), which OpenCV seeds the same on every call."""
    if len(matches) > 3:
        # Columns depend on depth, so each is mapped to itself and only the rows can disagree.
        right, target = matches[:, 1].copy(), np.stack([matches[:, 1, 0], matches[:, 0, 1]], axis=1)
        affine, inliers = cv2.estimateAffine2D(right, target, ransacReprojThreshold=tolerance)
        if affine is not None and 0.4 < math.hypot(*affine[1, :2]) < 2.5:
            return RowFit(matches[inliers.ravel() == 1], affine[1])
    return RowFit(matches[:0], np.array([0.0, 1, 0]))
