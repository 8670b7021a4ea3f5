"""Finds the same points in two grey images: by patches near their own rows, or by SIFT anywhere.

Matches are float32 (N, 2, 2): for each, its (x, y) in the left image and then in the right one.
"""

import math

import cv2
import numpy as np

from depthcli.geometry.arrays import Array

RADIUS, ROWS_SEARCHED = 5, 6
PATCH = 2 * RADIUS + 1
LEAST_CORRELATION, LEAST_LEAD = 0.7, 0.05
SURROUNDINGS, NOISE = (15, 15), 2
MOST_KEYPOINTS, LOWE_RATIO = 1500, 0.8


def shrunk_grey(image: Array, factor: int) -> Array:
    height, width = (side // factor for side in image.shape[:2])
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[: height * factor, : width * factor]
    return cv2.resize(grey, (width, height), interpolation=cv2.INTER_AREA)


def local_contrast(grey: Array) -> Array:
    """Local contrast normalisation, as uint8: exposure hardly changes it, and faint texture counts too."""
    detail = grey - cv2.boxFilter(grey, cv2.CV_32F, SURROUNDINGS)
    spread = np.sqrt(cv2.blur(detail * detail, SURROUNDINGS) + NOISE**2)
    return (128.5 + 40 * detail / spread).clip(0, 255).astype(np.uint8)


def _corners(grey: Array, count: int) -> list[list[int]]:
    """About `count` patch centres, spread over the image (Shi and Tomasi, 1994)."""
    inner = grey[RADIUS:-RADIUS, RADIUS:-RADIUS]
    spacing = max(RADIUS + 2, 0.8 * math.sqrt(inner.size / count))
    found = cv2.goodFeaturesToTrack(inner, count, 0.01, spacing, blockSize=7)
    return [] if found is None else (found.reshape(-1, 2).astype(int) + RADIUS).tolist()


def match_patches(left: Array, right: Array, count: int) -> Array:
    """Of `count` patches, those with one clear match by normalised cross-correlation."""
    matches = []
    for x, y in _corners(left, count):
        top = max(0, y - RADIUS - ROWS_SEARCHED)
        patch = left[y - RADIUS : y + RADIUS + 1, x - RADIUS : x + RADIUS + 1]
        correlation = cv2.matchTemplate(right[top : y + RADIUS + ROWS_SEARCHED + 1], patch, cv2.TM_CCOEFF_NORMED)
        _, best, _, (column, row) = cv2.minMaxLoc(correlation)
        correlation[max(0, row - 2) : row + 3, max(0, column - 2) : column + 3] = 0
        if best > max(LEAST_CORRELATION, correlation.max() + LEAST_LEAD):
            matches.append([(x, y), (column + RADIUS, top + row + RADIUS)])
    return _to_subpixels(left, right, np.array(matches, np.float32).reshape(-1, 2, 2))


def _to_subpixels(left: Array, right: Array, matches: Array) -> Array:
    """By Lucas and Kanade (1981). A large image's tolerance is a fraction of one shrunk pixel."""
    if not len(matches):
        return matches
    refined, found, _ = cv2.calcOpticalFlowPyrLK(
        left, right, matches[:, 0].copy(), matches[:, 1].copy(),
        winSize=(PATCH, PATCH), maxLevel=0, flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
    )  # fmt: skip
    settled = (found.ravel() == 1) & (np.abs(refined - matches[:, 1]).max(1) < 1.5)
    return np.stack([matches[:, 0], refined], axis=1)[settled]


def match_keypoints(left: Array, right: Array) -> Array:
    """By SIFT with the ratio test (Lowe, 2004), which survives any shift and roll, but no mirror."""
    sift = cv2.SIFT.create(MOST_KEYPOINTS)
    (left_points, left_codes), (right_points, right_codes) = (sift.detectAndCompute(v, None) for v in (left, right))
    if min(len(left_points), len(right_points)) < 2:
        return np.empty((0, 2, 2), np.float32)
    nearest = cv2.BFMatcher().knnMatch(left_codes, right_codes, k=2)
    clear = (best for best, second in nearest if best.distance < LOWE_RATIO * second.distance)
    # One match to a place, or a blob that resembles many would be taken for agreement.
    by_place = {right_points[match.trainIdx].pt: left_points[match.queryIdx].pt for match in clear}
    return np.array([(start, end) for end, start in by_place.items()], np.float32).reshape(-1, 2, 2)
