"""Colour: bytes in arrays, and 0 to 1 in batches."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from depthcli.fields.base import Field
from depthcli.geometry.arrays import Array, Size
from depthcli.geometry.resize import resize_image
from depthcli.io.images import as_photo, read_image

if TYPE_CHECKING:
    from torch import Tensor

    from depthcli.fields.warp import Warp


class ImageField(Field):
    channels = 3
    cached_as = "u1"
    is_label = False

    def read(self, path: Path, scale: float) -> Array:
        return read_image(path)

    def convert(self, values: Array) -> Array:
        return as_photo(values).pixels

    def valid(self, values: Array) -> Array:
        return np.ones(values.shape[:2], bool)

    def resize(self, values: Array, size: Size) -> Array:
        return resize_image(values, size)

    def warp(self, cached: "Tensor", warp: "Warp") -> "Tensor":
        return warp.recolour(warp.bilinear(cached))
