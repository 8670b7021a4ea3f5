"""Resizing that suits each kind of array."""

import numpy as np
from PIL import Image

from depthcli.geometry.arrays import Array, Size, size_of


def resize_image(image: Array, size: Size) -> Array:
    """Bilinear and antialiased, for 8-bit colour or for a float32 map with no invalid values."""
    if size_of(image) == size:
        return image
    return np.asarray(Image.fromarray(image).resize(size, Image.Resampling.BILINEAR, reducing_gap=3))


def resize_nearest(values: Array, size: Size) -> Array:
    """For measured maps, where blending would invent surfaces at edges and holes."""
    if size_of(values) == size:
        return values
    columns, rows = (
        ((np.arange(new) + 0.5) * old / new).astype(np.intp) for new, old in zip(size, size_of(values), strict=True)
    )
    if size[1] > len(values):  # columns are the slow axis, so they are picked while the rows are few
        return values.take(columns, axis=1).take(rows, axis=0)
    return values.take(rows, axis=0).take(columns, axis=1)


def resize_depth(depth: Array, size: Size) -> Array:
    """Bilinear, for a predicted map in which infinity, which cannot be blended, may stand for the sky."""
    if size_of(depth) == size:
        return depth
    infinite = np.isinf(depth)
    if not infinite.any():
        return resize_image(depth, size)
    finite = resize_image(np.minimum(depth, depth.max(where=~infinite, initial=1)), size)
    return np.where(resize_nearest(infinite, size), np.float32(np.inf), finite)


def resize_points(xy: Array, size: Size, wanted: Size) -> Array:
    """Where (…, 2) pixels of an image lie once it is resized."""
    moved: Array = (xy + 0.5) * np.divide(wanted, size) - 0.5
    return moved
