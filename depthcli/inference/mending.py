"""Lines up a pair that has no calibration, by warping its right view alone.

Cameras that stand side by side but are turned apart differ by a homography. Matches fix what it does to rows. What it
does to columns cannot be told from depth, so the result is disparity up to an unknown shift.
"""

import logging
from dataclasses import dataclass

import cv2
import numpy as np

from depthcli.errors import DepthcliError
from depthcli.geometry.arrays import Array, Size, size_of
from depthcli.geometry.morphology import widened
from depthcli.inference.correspondences import match_patches
from depthcli.inference.pairs import (
    FEWEST_TO_BE_SURE,
    MANY_PATCHES,
    MOVED,
    SWAPPED,
    WITNESSES,
    shrink_for,
    shrunk_contrasts,
)
from depthcli.inference.row_fit import RowFit, coherent

ROUNDS, REWEIGHTINGS = 3, 8
TYPICAL_ERROR, LARGEST_ERROR, LEAST_AGREEING = 0.4, 1.0, 0.7
"""In rows of the shrunk images, and the share of matches that must be within the second."""
PERSPECTIVE_RIDGE = 1e-3
"""Keeps the perspective small where the matches cover too little of the image to fix it."""
FAR_MARGIN = 0.015
"""Of the width: room for things that are farther than the farthest match."""
BLANK_REACH = 9
CLEAR_TREND = 0.3
CALIBRATE = "Calibrate the rig, and give its file as --intrinsics."


@dataclass(frozen=True)
class Mending:
    homography: Array
    """From the right view's pixels to the warped one's."""
    shift: float
    """The part of it that makes disparities positive. This and the matches' extremes are shares of the width."""
    farthest: float
    nearest: float

    def apply(self, right: Array) -> Array:
        return cv2.warpPerspective(right, self.homography, size_of(right), borderMode=cv2.BORDER_REPLICATE)

    def without_unseen(self, disparity: Array, confidence: Array | None) -> tuple[Array, Array | None]:
        """The warped view has blank margins. What lies opposite them takes the nearest disparity, unconfidently."""
        size = size_of(disparity)
        covered = cv2.warpPerspective(np.ones(disparity.shape, np.uint8), self.homography, size)
        columns = (np.arange(size[0]) - round(self.farthest * size[0])).clip(0, size[0] - 1)
        unseen = widened(covered[:, columns] == 0, BLANK_REACH).view(np.uint8)
        if unseen.all() or not unseen.any():
            return disparity, confidence
        _, nearest = cv2.distanceTransformWithLabels(unseen, cv2.DIST_L1, 3, labelType=cv2.DIST_LABEL_PIXEL)
        return disparity[unseen == 0][nearest - 1], None if confidence is None else confidence * (1 - unseen)


def _transformed(homography: Array, points: Array) -> Array:
    return cv2.perspectiveTransform(points[None].astype(float), homography)[0]


def _fit(matches: Array, size: Size, start: Array | None = None) -> Array:
    """The homography that puts each right point on its left one's row, by iteratively reweighted least squares."""
    half = max(size) / 2
    to_unit = np.array([[1, 0, -(size[0] - 1) / 2], [0, 1, -(size[1] - 1) / 2], [0, 0, half]]) / half
    rows, (x, y) = _transformed(to_unit, matches[:, 0])[:, 1], _transformed(to_unit, matches[:, 1]).T
    terms = np.stack([x, y, np.ones_like(x), -rows * x, -rows * y], axis=1)
    errors = 0 * x if start is None else _transformed(start, matches[:, 1])[:, 1] - matches[:, 0, 1]
    for _ in range(REWEIGHTINGS):
        weighted = terms.T / (1 + (errors / TYPICAL_ERROR) ** 2)
        ridge = np.diag([1e-9] * 3 + [PERSPECTIVE_RIDGE] * 2)
        a, b, c, g, h = found = np.linalg.solve(weighted @ terms + ridge, weighted @ rows)
        errors = half * (terms @ found - rows)
    # Columns are turned and scaled as the rows are, which keeps shapes.
    return np.linalg.inv(to_unit) @ np.array([[b, -a, 0], [a, b, c], [g, h, 1]]) @ to_unit


def _refined(left: Array, right: Array, rough: RowFit) -> tuple[Array, Array]:
    """The homography, and the matches that agree with it, with their right points warped."""
    size = size_of(left)
    homography = _fit(rough.matches, size)
    for _ in range(ROUNDS):
        warped = cv2.warpPerspective(right, homography, size, borderValue=(128,))
        matches = coherent(match_patches(left, warped, MANY_PATCHES))
        if len(matches) < FEWEST_TO_BE_SURE:
            raise DepthcliError(f"The pair is out of line, and has too little in common to be mended. {CALIBRATE}")
        matches[:, 1] = _transformed(np.linalg.inv(homography), matches[:, 1])
        homography = _fit(matches, size, homography)
    matches[:, 1] = _transformed(homography, matches[:, 1])
    agree = np.abs(matches[:, 1, 1] - matches[:, 0, 1]) < LARGEST_ERROR
    if agree.mean() < LEAST_AGREEING:
        raise DepthcliError(
            "The pair is out of line in a way that no warp of one view mends: the cameras were not level side by "
            f"side, or their lenses distort. {CALIBRATE}"
        )
    return homography, matches[agree]


def _trend(matches: Array) -> float:
    """The correlation of disparity's rank with the row. In nearly all photos, lower things are nearer."""
    return float(np.corrcoef(np.argsort(np.argsort(matches[:, 0, 0] - matches[:, 1, 0])), matches[:, 0, 1])[0, 1])


def warn_if_inside_out(matches: Array) -> None:
    """Swapped views that were also cropped apart have positive disparities. A ceiling looks just the same."""
    has_depth = len(matches) >= FEWEST_TO_BE_SURE and np.ptp(matches[:, 0, 0] - matches[:, 1, 0]) > 2 * MOVED
    if has_depth and _trend(matches) < -CLEAR_TREND:
        logging.getLogger("depthcli").warning(
            "Lower things come out farther away. Unless the pair shows a ceiling or the like, its views are swapped, "
            "and its depth is inside out: exchange the two."
        )


def _looks_swapped(matches: Array, was_in_line: bool) -> bool:
    """Cameras that converge give negative disparities too, but lower things are then still the nearer."""
    disparities = matches[:, 0, 0] - matches[:, 1, 0]
    backward, forward = (float(np.mean(sign * disparities > MOVED)) for sign in (-1, 1))
    trend = _trend(matches)
    if backward > 3 * forward:
        return trend < (CLEAR_TREND if was_in_line else 0)
    return bool(backward > 0.1 and trend < -CLEAR_TREND)


def mend(left: Array, right: Array, rough: RowFit, order_is_known: bool) -> Mending:
    """`rough` is what `inspect_pair` found."""
    width, shrink = left.shape[1], shrink_for(size_of(left))
    homography, matches = _refined(*shrunk_contrasts(left, right), rough)
    if not order_is_known:
        if _looks_swapped(matches, np.abs(rough.offsets).max() < LARGEST_ERROR):
            raise DepthcliError(SWAPPED)
        warn_if_inside_out(matches)
    disparities = shrink * np.sort(matches[:, 0, 0] - matches[:, 1, 0])
    farthest, nearest = float(disparities[WITNESSES - 1]), float(disparities[-WITNESSES])
    shift = FAR_MARGIN * width - farthest if farthest < -shrink * MOVED / 2 else 0
    enlarge = np.array([[shrink, 0, (shrink - 1) / 2], [0, shrink, (shrink - 1) / 2], [0, 0, 1]])
    whole = np.array([[1, 0, -shift], [0, 1, 0], [0, 0, 1]]) @ enlarge @ homography @ np.linalg.inv(enlarge)
    return Mending(whole / whole[2, 2], shift / width, (farthest + shift) / width, (nearest + shift) / width)
