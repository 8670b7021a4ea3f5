"""Photos with a depth map, as scenery for rendered pairs: stereo from mono (Watson et al., 2020).

Both views are warped from the photo, so the disparity is exact even where the map is wrong. But the map's edges are
not quite the photo's, and would teach a matcher to ignore those. Pixels near them get no label.
"""

from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter, maximum_filter

from depthcli import Array, Frame, Size
from depthcli_datasets.synthetic.rooms import Random
from depthcli_datasets.synthetic.textures import log_uniform

STEEPEST_ACROSS, STEEPEST_DOWN, EDGE_WIDTH = 0.4, 1.0, 5
"""Pixels of disparity for each pixel, and pixels."""


class Backdrop(NamedTuple):
    photo: Array
    nearness: Array
    """Inverse depth, of any scale; zero in the sky."""


def read_backdrop(frame: Frame) -> Backdrop:
    values, sky = frame.read_target(), frame.read_if_present("sky")
    if frame.target_kind and not frame.target_kind.grows_nearer:
        values = np.divide(1, values, out=np.zeros_like(values), where=values > 0)
    return Backdrop(frame.read_image(), values if sky is None else np.where(sky > 0, np.float32(0), values))


def crop_backdrop(
    random: Random, backdrop: Backdrop, size: Size, far: float, span: float
) -> tuple[Array, Array, Array]:
    """Its colours, its disparity, and booleans for where that is no label."""
    photo_size = np.array(backdrop.photo.shape[1::-1])
    share = np.divide(size, photo_size) / max(np.divide(size, photo_size)) * log_uniform(random, 0.7, 1)
    corner = random.random(2) * (1 - share)

    def cropped(values: Array, method: Image.Resampling) -> Array:
        box = np.array([corner, corner + share]) * values.shape[1::-1]
        return np.asarray(Image.fromarray(values).resize(size, method, tuple(box.ravel())), np.float32)

    nearness = gaussian_filter(cropped(backdrop.nearness, Image.Resampling.BILINEAR), 0.7)
    disparity = (far + span * (nearness / (np.percentile(nearness, 99.5) + 1e-9)).clip(0, 1.1)).astype(np.float32)
    down, across = np.abs(np.gradient(disparity))
    near_edge = maximum_filter((across > STEEPEST_ACROSS) | (down > STEEPEST_DOWN), EDGE_WIDTH)
    return cropped(backdrop.photo, Image.Resampling.BICUBIC) / 255, disparity, near_edge
