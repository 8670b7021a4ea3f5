"""OpenCV's semi-global block matcher (Hirschmüller, 2008), padded and filled so that every pixel has a disparity."""

import math
from dataclasses import replace

import cv2
import numpy as np
import torch

from depthcli import Array, ModelCard, Network, Output, Views, to_pixels

USUAL_SHARE, MARGIN = 0.25, 1.2
"""The search covers this much of the width, or this multiple of the pair's parallax if that is more."""
BLOCK, CHANNELS = 5, 3
SUBPIXELS = RANGE_STEP = 16
MOST_COSTS_FOR_EIGHT_PATHS = 2**29
"""Eight paths keep two 16-bit costs for each pixel and disparity. Past this, five paths keep a few rows."""


def fill_from_background(disparity: Array, matched: Array) -> Array:
    """A hole takes the smaller of its row's nearest matches, since most holes are occluded background."""
    columns = np.arange(disparity.shape[1])
    values = np.where(matched, disparity, np.inf)
    before = np.maximum.accumulate(np.where(matched, columns, 0), axis=1)
    after = np.minimum.accumulate(np.where(matched, columns, columns[-1])[:, ::-1], axis=1)[:, ::-1]
    filled = np.minimum(np.take_along_axis(values, before, axis=1), np.take_along_axis(values, after, axis=1))
    return np.nan_to_num(filled, posinf=0)


class Sgbm(Network):
    def __init__(self, max_disparity: int | None) -> None:
        super().__init__()
        self.max_disparity = max_disparity

    def amend_card(self, card: ModelCard) -> ModelCard:
        return replace(card, exportable=False)

    def forward(self, views: Views) -> Output:
        assert views.right is not None
        left, right = (to_pixels(view).numpy() for view in (views.image, views.right))
        max_disparity = (
            self.max_disparity * views.scale
            if self.max_disparity
            else left.shape[2] * max(USUAL_SHARE, MARGIN * views.parallax)
        )
        raw = np.stack([self._match(*pair, max_disparity) for pair in zip(left, right, strict=True)])
        filled = np.stack([fill_from_background(found, found >= 0) for found in raw])
        return Output(torch.from_numpy(filled), confidence=torch.from_numpy(raw >= 0))

    def _match(self, left: Array, right: Array, max_disparity: float) -> Array:
        """Negative where there is no match."""
        height, width = left.shape[:2]
        count = RANGE_STEP * math.ceil(min(width, max_disparity) / RANGE_STEP)
        fits = height * width * count <= MOST_COSTS_FOR_EIGHT_PATHS
        matcher = cv2.StereoSGBM.create(
            numDisparities=count, blockSize=BLOCK, P1=8 * CHANNELS * BLOCK**2, P2=32 * CHANNELS * BLOCK**2,
            disp12MaxDiff=1, uniquenessRatio=10, speckleWindowSize=100, speckleRange=2,
            mode=cv2.STEREO_SGBM_MODE_HH if fits else cv2.STEREO_SGBM_MODE_SGBM,
        )  # fmt: skip
        # OpenCV leaves the first `count` columns unmatched, and needs a block's width to work in.
        padding = (0, 0), (count, max(0, BLOCK - width)), (0, 0)
        found = matcher.compute(np.pad(left, padding, mode="edge"), np.pad(right, padding, mode="edge"))
        return found[:, count : count + width].astype(np.float32) / SUBPIXELS
