"""Yes or no for each pixel, such as sky: 1, 0, or -1 where invalid. A prediction is a probability."""

from pathlib import Path

import numpy as np

from depthcli.fields.base import Field
from depthcli.geometry.arrays import Array, size_of
from depthcli.io.images import read_image
from depthcli.metrics.results import Metrics, Pooled, Scoring


class MaskField(Field):
    cached_as: str | None = "i1"
    invalid = -1

    def read(self, path: Path, scale: float) -> Array:
        """Light is yes. A mask may be saved as 0 and 1, as 0 and 255, or with a JPEG's noise."""
        grey = read_image(path).max(axis=2)
        return (grey > (127 if grey.max() > 1 else 0)).astype(np.int8)

    def convert(self, values: Array) -> Array:
        return np.sign(np.nan_to_num(values.astype(np.float32), nan=-1)).astype(np.int8)

    def valid(self, values: Array) -> Array:
        return values >= 0

    def score(self, pred: Array, truth: Array, scoring: Scoring) -> Metrics:
        found = (self.resize_predicted(pred.astype(np.float32), size_of(truth)) > 0.5) & self.valid(truth)
        union, both = (int(np.count_nonzero(mask)) for mask in (found | (truth > 0), found & (truth > 0)))
        return {f"{self.name}_iou": Pooled(both / union, union)} if union else {}


class VisibleField(MaskField):
    """The pixels that the next view sees too. Only scoring uses it."""

    cached_as = None
