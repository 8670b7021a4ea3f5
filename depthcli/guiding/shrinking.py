"""Shrinks images, predictions and guides to the sizes that guiding works at."""

import cv2
import numpy as np

from depthcli.geometry.arrays import Array, Size, size_of
from depthcli.geometry.resize import resize_nearest
from depthcli.guiding.preparing import is_dense
from depthcli.guiding.readings import cells_of, centres, grid_size

LARGEST_BLEND = 0.06


def shrunk_image(image: Array, cells: int) -> Array:
    """An area filter reads every pixel, so a large image is first thinned to twice the size."""
    thinned = cv2.resize(image, grid_size(size_of(image), 4 * cells), interpolation=cv2.INTER_NEAREST_EXACT)
    return cv2.resize(thinned, grid_size(size_of(image), cells), interpolation=cv2.INTER_AREA)


def shrunk_nearness(nearness: Array, size: Size) -> Array:
    """Bilinear, which keeps planes flat, but with no blend across an edge."""
    if size_of(nearness) == size:
        return nearness
    blended, nearest = cv2.resize(nearness, size), resize_nearest(nearness, size)
    return np.where(np.abs(blended - nearest) < LARGEST_BLEND * nearest, blended, nearest)


def shrunk_guide(guide: Array, size: Size) -> Array:
    """No reading of a sparse guide is lost unless a nearer one takes its pixel."""
    at, shrunk = np.flatnonzero(guide), np.full(size[::-1], np.inf, np.float32)
    np.minimum.at(shrunk.ravel(), cells_of(centres(at, size_of(guide), size), size, size), guide.ravel()[at])
    central = resize_nearest(guide, size)
    return np.where(central > 0, central, np.nan_to_num(shrunk, posinf=0))


def thinned_map(guide: Array, size: Size) -> Array:
    """For a dense guide. Regular picks can all fall on regular holes, such as an interlaced map's."""
    picked = resize_nearest(guide, size)
    return picked if is_dense(picked) else shrunk_guide(guide, size)
