"""Takes the speckle out of the parts of a map that its model is unsure of."""

import numpy as np

from depthcli.geometry.arrays import Array

SURE = 0.7


def despeckled(values: Array, confidence: Array) -> Array:
    import cv2  # slow to import, and most single images do not need it

    return np.where(confidence < SURE, cv2.medianBlur(values, 5), values)
