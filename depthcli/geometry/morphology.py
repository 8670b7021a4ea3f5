"""What lies in the square around each pixel."""

import cv2
import numpy as np

from depthcli.geometry.arrays import Array


def widened(mask: Array, side: int) -> Array:
    return cv2.dilate(mask.view(np.uint8), np.ones((side, side), np.uint8)).view(bool)


def morphological_gradient(values: Array, side: int = 3) -> Array:
    """The largest value around each pixel, less the least."""
    return cv2.morphologyEx(values, cv2.MORPH_GRADIENT, np.ones((side, side), np.uint8))
