"""Refuses stereo pairs that no matcher could get right, from where a few distinct patches are found."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from depthcli.errors import DepthcliError
from depthcli.geometry.arrays import Array, size_of
from depthcli.geometry.resize import resize_image

WIDEST = 512
PATCH, ROWS_SEARCHED, CELLS = 11, 10, 7
LEAST_CORRELATION, LEAST_LEAD = 0.85, 0.05
FEWEST_MATCHES, AGREEMENT = 8, 0.75
LARGEST_OFFSET = 3
"""Rows of the full picture. Real rectified pairs are off by one or two."""


def _distinct_patches(grey: Array) -> list[tuple[int, int]]:
    """In each cell of a grid, the top-left corner of the patch that changes most in both directions."""
    from scipy.ndimage import uniform_filter

    down, across = np.gradient(grey)
    xx, yy, xy = (uniform_filter(product, PATCH) for product in (across * across, down * down, across * down))
    margin = PATCH // 2
    strength = (xx + yy - np.hypot(xx - yy, 2 * xy))[margin:-margin, margin:-margin]
    corners = []
    for rows in np.array_split(np.arange(strength.shape[0]), CELLS):
        for columns in np.array_split(np.arange(strength.shape[1]), CELLS):
            row, column = divmod(int(strength[np.ix_(rows, columns)].argmax()), len(columns))
            corners.append((int(rows[row]), int(columns[column])))
    return corners


def _shifts(left: Array, right: Array) -> Array:
    """(N, 2): how far left, and how far down, each patch with one clear match lies in the right picture."""
    from scipy.ndimage import uniform_filter

    margin, shifts = PATCH // 2, []
    variance = uniform_filter(right * right, PATCH) - uniform_filter(right, PATCH) ** 2
    spread = PATCH * np.sqrt(np.maximum(variance, 1))[margin:-margin, margin:-margin]
    windows = sliding_window_view(right, (PATCH, PATCH))
    for row, column in _distinct_patches(left):
        patch = left[row : row + PATCH, column : column + PATCH]
        patch = (patch - patch.mean()) / (PATCH * max(patch.std(), 1))
        band = slice(max(0, row - ROWS_SEARCHED), row + ROWS_SEARCHED + 1)
        correlation = np.tensordot(windows[band], patch) / spread[band]
        best, (y, x) = correlation.max(), divmod(int(correlation.argmax()), correlation.shape[1])
        correlation[max(0, y - 2) : y + 3, max(0, x - 2) : x + 3] = 0
        if best > LEAST_CORRELATION and best - correlation.max() > LEAST_LEAD:
            shifts.append((column - x, band.start + y - row))
    return np.reshape(shifts, (-1, 2))


def check_pair(left: Array, right: Array) -> None:
    if left.shape != right.shape:
        sizes = ["{}×{}".format(*size_of(picture)) for picture in (left, right)]
        raise DepthcliError(f"The left picture is {sizes[0]} and the right is {sizes[1]}; they must be equal.")
    width, height = size_of(left)
    shrink = max(1, width / WIDEST)
    size = round(width / shrink), round(height / shrink)
    if min(size) < PATCH + CELLS:
        return
    shifts = _shifts(*(resize_image(picture, size).mean(axis=2, dtype=np.float32) for picture in (left, right)))
    if len(shifts) < FEWEST_MATCHES:
        return
    leftward, downward = shifts.T
    if np.mean(np.abs(downward) > max(1, LARGEST_OFFSET / shrink)) > AGREEMENT:
        offset = np.median(np.abs(downward)) * shrink
        raise DepthcliError(f"The pair is not rectified: its rows are about {offset:.0f} pixels apart vertically.")
    if np.mean(leftward < 0) > AGREEMENT:
        raise DepthcliError("The pair looks swapped: things lie further right in the right picture. Exchange the two.")
