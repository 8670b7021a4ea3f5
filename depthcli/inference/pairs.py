"""Refuses stereo pairs that no matcher could get right, from where a few distinct patches are found."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_max_pool2d, avg_pool2d, conv2d, pad

from depthcli.errors import DepthcliError
from depthcli.geometry.arrays import Array, size_of
from depthcli.geometry.resize import resize_image

WIDEST = 512
PATCH, ROWS_SEARCHED, CELLS = 11, 10, 7
LEAST_CORRELATION, LEAST_LEAD = 0.85, 0.05
FEWEST_MATCHES, AGREEMENT, WITNESSES = 8, 0.75, 3
LARGEST_OFFSET = 3
"""Rows of the full picture. Real rectified pairs are off by one or two."""


def _patch_means(grey: Tensor) -> Tensor:
    """By each patch's top-left corner."""
    return avg_pool2d(avg_pool2d(grey[None], (PATCH, 1), 1), (1, PATCH), 1)[0]


def _distinct_patches(grey: Tensor) -> list[tuple[int, int]]:
    """In each cell of a grid, the top-left corner of the patch that changes most in both directions."""
    down, across = torch.gradient(grey)
    xx, yy, xy = map(_patch_means, (across * across, down * down, across * down))
    strength = xx + yy - torch.hypot(xx - yy, 2 * xy)
    places = adaptive_max_pool2d(strength[None], (CELLS, CELLS), return_indices=True)[1].unique()
    return [divmod(place, strength.shape[1]) for place in places.tolist()]


def _shifts(left: Tensor, right: Tensor) -> Array:
    """(N, 2): how far left, and how far down, each patch with one clear match lies in the right picture."""
    spread = PATCH * (_patch_means(right * right) - _patch_means(right) ** 2).clamp(min=1).sqrt().numpy()
    corners = _distinct_patches(left)
    patches = torch.stack([left[row : row + PATCH, column : column + PATCH] for row, column in corners])[:, None]
    patches = (patches - patches.mean((2, 3), True)) / (PATCH * patches.std((2, 3), False, True).clamp(min=1))
    padded = pad(right, (0, 0, ROWS_SEARCHED, ROWS_SEARCHED))
    bands = torch.stack([padded[row : row + PATCH + 2 * ROWS_SEARCHED] for row, _ in corners])
    shifts = []
    for (row, column), products in zip(corners, conv2d(bands, patches, groups=len(corners)).numpy(), strict=True):
        top = max(0, row - ROWS_SEARCHED)
        within = spread[top : row + ROWS_SEARCHED + 1]
        correlation = products[top - row + ROWS_SEARCHED :][: len(within)] / within
        best, (y, x) = correlation.max(), divmod(int(correlation.argmax()), correlation.shape[1])
        correlation[max(0, y - 2) : y + 3, max(0, x - 2) : x + 3] = 0
        if best > LEAST_CORRELATION and best - correlation.max() > LEAST_LEAD:
            shifts.append((column - x, top + y - row))
    return np.reshape(shifts, (-1, 2))


def check_pair(left: Array, right: Array) -> float:
    """Returns a disparity that several clear matches reach, as a share of the width; zero if there are too few."""
    if left.shape != right.shape:
        sizes = ["{}×{}".format(*size_of(picture)) for picture in (left, right)]
        raise DepthcliError(f"The left picture is {sizes[0]} and the right is {sizes[1]}; they must be equal.")
    width, height = size_of(left)
    shrink = max(1, width / WIDEST)
    size = round(width / shrink), round(height / shrink)
    if min(size) < PATCH + CELLS:
        return 0
    greys = (resize_image(picture, size) @ np.full(3, 1 / 3, np.float32) for picture in (left, right))
    shifts = _shifts(*map(torch.from_numpy, greys))
    if len(shifts) < FEWEST_MATCHES:
        return 0
    leftward, downward = shifts.T
    if np.mean(np.abs(downward) > max(1, LARGEST_OFFSET / shrink)) > AGREEMENT:
        offset = np.median(np.abs(downward)) * shrink
        raise DepthcliError(f"The pair is not rectified: its rows are about {offset:.0f} pixels apart vertically.")
    if np.mean(leftward < 0) > AGREEMENT:
        raise DepthcliError("The pair looks swapped: things lie further right in the right picture. Exchange the two.")
    on_their_rows = np.sort(leftward[np.abs(downward) <= 1])
    return float(on_their_rows[-WITNESSES] / size[0]) if len(on_their_rows) >= WITNESSES else 0
