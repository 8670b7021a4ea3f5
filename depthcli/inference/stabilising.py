"""Holds still what stands still, for models whose scale or shift is arbitrary in every frame."""

from dataclasses import replace

import numpy as np

from depthcli.geometry.arrays import Array
from depthcli.geometry.resize import resize_image, resize_nearest
from depthcli.inference.prediction import Prediction
from depthcli.kinds import Kind

THUMBNAIL = (96, 72)
STILL_CHANGE, STILL_SHARE = 6, 0.2


class Stabiliser:
    def __init__(self, kind: Kind) -> None:
        self.unknowns = kind.unknowns
        self.scale, self.shift = 1.0, 0.0
        self.previous: tuple[Array, Array] | None = None

    def __call__(self, prediction: Prediction) -> Prediction:
        if not self.unknowns:
            return prediction
        image = resize_image(prediction.image, THUMBNAIL).astype(np.int16)
        values = resize_nearest(prediction.values, THUMBNAIL)
        if self.previous:
            still = (np.abs(image - self.previous[0]).max(axis=2) <= STILL_CHANGE) & np.isfinite(
                values + self.previous[1]
            )
            if still.mean() >= STILL_SHARE:
                self._fit(values[still], self.previous[1][still])
        self.previous = image, values * self.scale + self.shift
        return replace(prediction, values=np.maximum(prediction.values * self.scale + self.shift, 0))

    def _fit(self, values: Array, before: Array) -> None:
        """Matching quantiles, unlike least squares, does not shrink the range frame by frame."""
        (low, middle, high), (was_low, was, was_high) = (
            np.percentile(v, [10, 50, 90]).tolist() for v in (values, before)
        )
        if self.unknowns == 1:
            self.scale = was / middle
            return
        if high > low and was_high > was_low:
            self.scale = (was_high - was_low) / (high - low)
        self.shift = was - self.scale * middle
