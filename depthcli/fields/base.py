"""The class that every field's type extends."""

from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from depthcli.geometry.arrays import Array, Size, is_valid, size_of, zero_invalid
from depthcli.geometry.camera import Camera
from depthcli.geometry.resize import resize_image, resize_nearest
from depthcli.io.maps import read_map
from depthcli.metrics.protocol import Crop, Protocol, crop_slices
from depthcli.metrics.results import Metrics, Scoring

if TYPE_CHECKING:
    from torch import Tensor

    from depthcli.fields.warp import Warp


class Motion(IntEnum):
    """How freely augmentation may move the camera. A sample gets the least that any of its fields allows."""

    CROP = 0
    """Rows stay rows, so that a rectified pair stays rectified."""
    ROLL = 1
    """The camera also rolls, which changes no depth."""
    TURN = 2
    """It also pans and tilts."""


class Field:
    """By default a map of positive numbers, zero where invalid, which no move of the camera changes.

    Arrays are (H, W), or (H, W, C) with several channels. Batches are (B, H, W) or (B, C, H, W).
    """

    channels = 1
    cached_as: str | None = "f4"
    """A numpy dtype, or None for a field that training does not use."""
    invalid: float = 0
    """Fills pixels, and whole frames, that have no value."""
    is_label = True
    """Whether a loss is given it."""
    motion = Motion.TURN
    implies: tuple[str, ...] = ()
    """Fields that training derives from this one where a frame lacks them."""

    def __init__(self, name: str) -> None:
        self.name = name

    def read(self, path: Path, scale: float) -> Array:
        return read_map(path, scale)

    def convert(self, values: Array) -> Array:
        """From an array that a dataset or a caller gives."""
        return zero_invalid(values)

    def derive(self, fields: dict[str, Array], camera: Camera) -> Array | None:
        """From the other fields of a view."""
        return None

    def valid(self, values: Array) -> Array:
        """(H, W) booleans."""
        return is_valid(values)

    def trusted(self, values: Array, crop: Crop | None, protocol: Protocol) -> Array:
        """The part that is fit to train on."""
        if crop is None or not self.is_label:
            return values
        kept, inside = np.full_like(values, self.invalid), crop_slices(crop, size_of(values))
        kept[inside] = values[inside]
        return kept

    def resize(self, values: Array, size: Size) -> Array:
        """For measured values, where blending would invent some at edges and holes."""
        return resize_nearest(values, size)

    def resize_predicted(self, values: Array, size: Size) -> Array:
        return resize_image(values, size)

    def warp(self, cached: "Tensor", warp: "Warp") -> "Tensor":
        """From (B, H, W, …) as cached to a float32 batch, as the augmented cameras see it."""
        return warp.nearest(cached, self.invalid).float()

    def score(self, pred: Array, truth: Array, scoring: Scoring) -> Metrics:
        """The prediction may have any size. With no pixel to score, the result is empty."""
        valid = self.valid(truth)
        errors = np.abs(self.resize_predicted(pred, size_of(truth)) - truth)[valid]
        return {f"{self.name}_mae": float(errors.mean())} if errors.size else {}
