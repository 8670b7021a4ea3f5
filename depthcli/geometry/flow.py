"""Optical flow between small grey images, which changes of exposure do not disturb."""

import math

import cv2
import numpy as np

from depthcli.geometry.arrays import Array, Size, size_of

SMALLEST_SIDE, OVERSAMPLING = 48, 2


def flow_size(size: Size, pixels: int) -> Size:
    shrink = math.sqrt(pixels / math.prod(size))
    return max(SMALLEST_SIDE, round(size[0] * shrink)), max(SMALLEST_SIDE, round(size[1] * shrink))


def small_grey(image: Array, size: Size) -> Array:
    """An area filter is quick only at whole ratios, so a large image is first brought to one."""
    if image.shape[1] > OVERSAMPLING * size[0]:
        image = cv2.resize(image, (OVERSAMPLING * size[0], OVERSAMPLING * size[1]))
    return cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA)


def pixel_grid(size: Size) -> Array:
    return np.dstack(np.meshgrid(*(np.arange(side, dtype=np.float32) for side in size)))


def sample(values: Array, x: Array, y: Array, outside: float | None = None) -> Array:
    """At float32 places. With no value for `outside`, the border is repeated."""
    x, y = (np.fmax(along, -10) for along in (x, y))  # and so NaN is outside
    border = cv2.BORDER_REPLICATE if outside is None else cv2.BORDER_CONSTANT
    return cv2.remap(values, x, y, cv2.INTER_LINEAR, None, border, (outside or 0,))


def dense_flow(first: Array, second: Array) -> Array:
    """(H, W, 2): where each pixel of the first lies in the second, by dense inverse search (Kroeger et al., 2016)."""
    # Its pyramid alone loses a quick pan, so phase correlation starts it.
    size = size_of(first)
    halves = [cv2.pyrDown(image).astype(np.float32) for image in (first, second)]
    shift, _ = cv2.phaseCorrelate(halves[0], halves[1], cv2.createHanningWindow(size_of(halves[0]), cv2.CV_32F))
    start = np.empty((*first.shape, 2), np.float32)
    start[:] = 2 * np.nan_to_num(shift)
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    search.setFinestScale(0 if min(size) < 100 else 1)
    search.setVariationalRefinementIterations(2)
    return pixel_grid(size) + search.calc(first, second, start)


def contrast(grey: Array, reach: int) -> Array:
    """float32, less the local mean, and over the local spread."""
    detail = grey - cv2.blur(grey.astype(np.float32), (reach, reach))
    even: Array = detail / (cv2.blur(np.abs(detail), (reach, reach)) + 2)
    return even
