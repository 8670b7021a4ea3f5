"""Removes the fraction of a row, or the few, by which a rectified pair's views still differ.

A matcher looks along one row, and takes a slanted edge that is a little low for one that is further along. Only the
right view's rows move, so disparities and metres hold.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from depthcli.geometry.arrays import Array, Size, size_of
from depthcli.inference.pairs import FEWEST_TO_BE_SURE, shrink_for
from depthcli.inference.row_fit import RowFit

LEAST_OFFSET, LEAST_F = 0.05, 9
"""In shrunk rows, and as the F-statistic of the fit against rows that agree."""
SLOPE_RIDGE = 0.05
"""Keeps the slopes small where the matches cover too little of the image to fix them."""


@dataclass(frozen=True)
class RowAlignment:
    offset: tuple[float, ...]
    """The right view lies `offset @ (x, y, 1)` rows too low."""

    def apply(self, right: Array) -> Array:
        to_source, flags = np.eye(2, 3) + np.outer((0, 1), self.offset), cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(right, to_source, size_of(right), flags=flags, borderMode=cv2.BORDER_REPLICATE)


def align_rows(fit: RowFit | None, size: Size) -> RowAlignment | None:
    """None unless the matches clearly show an offset."""
    if fit is None or len(fit) < FEWEST_TO_BE_SURE:
        return None
    shrink, (left, right) = shrink_for(size), fit.matches.swapaxes(0, 1).astype(float)
    places, offsets = (right + 0.5) * shrink - 0.5, (right[:, 1] - left[:, 1]) * shrink
    middle = places.mean(0)
    spread = places - middle
    slopes = np.linalg.solve(spread.T @ spread + SLOPE_RIDGE * np.diag(np.square(size)), spread.T @ offsets)
    fitted = offsets.mean() + spread @ slopes
    explained, noise = np.square(fitted).mean(), np.square(offsets - fitted).sum() / (len(fit) - 3)
    if explained < max((LEAST_OFFSET * shrink) ** 2, LEAST_F * noise * 3 / len(fit)):
        return None
    return RowAlignment((*slopes.tolist(), float(offsets.mean() - slopes @ middle)))
