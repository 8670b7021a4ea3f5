"""Enlarges a depth map so that its edges are sharp and lie on the image's.

A network draws a depth edge as a ramp. Around each ramp this finds the depth and the colour of the
surface on either side, and gives every pixel on it to the side that its colour and its place
suggest. Everything else is only interpolated, so texture never leaks into the depth.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample, pad

from depthcli.geometry.arrays import Array, size_of
from depthcli.geometry.resize import resize_image, resize_nearest
from depthcli.plugin.tensors import resize_maps

REACH = 4
"""How far a ramp extends to each side, in pixels of the small map."""
SMALLEST_JUMP, GENTLEST_RAMP = 0.08, 0.01
"""As shares of the depth: over a whole ramp, and from one pixel to the next."""
PLACE_WEIGHT, COLOUR_WEIGHT = 3.0, 2.2
COLOUR_NOISE = 45.0
PIXELS_AT_ONCE = 2**19


def _windows(padded: Tensor, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Combines each 9×9 window, as three of 3×3, and so loses REACH pixels on every side."""
    for dim in (-1, -2):
        for step in (1, 3):
            first, middle, last = (padded.narrow(dim, i * step, padded.shape[dim] - 2 * step) for i in range(3))
            padded = combine(combine(first, middle), last)
    return padded


def _extended(values: Tensor, margin: int) -> Tensor:
    """Continues slopes past the border, where a flat margin would look like an edge."""
    return 2 * pad(values[None], (margin,) * 4, "replicate")[0] - pad(values[None], (margin,) * 4, "reflect")[0]


def _rise(values: Tensor, start: float, end: float) -> Tensor:
    return ((values - start) / (end - start)).clamp(0, 1)


def _ramps(inverse: Tensor, colours: Tensor) -> Tensor:
    """Channels: how surely this is a ramp, its far and near inverse depth, and a colour classifier."""
    wide = _extended(inverse, 2 * REACH)
    extremes = _windows(torch.stack([-wide, wide]), torch.maximum)
    inner = extremes[:, REACH:-REACH, REACH:-REACH]
    jump = inner.sum(0).clamp(min=1e-9)
    # Inverse depth is linear on a plane, so twice the window spans twice the range. A step's stays.
    is_step = _rise(jump / _windows(extremes, torch.maximum).sum(0).clamp(min=1e-9), 0.58, 0.68)
    slope = torch.hypot(*torch.gradient(inverse)) / inverse
    steep = _rise(slope, GENTLEST_RAMP, 2 * GENTLEST_RAMP)
    sureness = is_step * steep * _rise(jump / inverse, SMALLEST_JUMP, 2 * SMALLEST_JUMP)

    nearness = (inverse + inner[0]) / jump
    sides = torch.stack([1 - nearness, nearness]).pow(4) / (1 + (slope / GENTLEST_RAMP).square()) + 1e-6
    weighted = sides[:, None] * torch.cat([torch.stack([torch.ones_like(inverse), inverse]), colours])
    sums = _windows(pad(weighted, (REACH,) * 4), torch.add)
    far, near = sums[:, 1:] / sums[:, :1]
    contrast = near[1:] - far[1:]
    axis = contrast / (contrast.square().sum(0) + COLOUR_NOISE**2)
    offset = -(axis * (near[1:] + far[1:])).sum(0) / 2
    return torch.cat([torch.stack([sureness, far[0].minimum(inverse), near[0].maximum(inverse), offset]), axis])


def enlarge_along_edges(depth: Tensor, image: Array, smaller: Array) -> Tensor:
    """From (h, w) positive depth on the CPU to the image's size. `smaller` is the copy that the network saw."""
    width, height = size_of(image)
    inverse = 1 / depth
    enlarged = resize_maps(inverse[None], (width, height))[0]
    if width <= depth.shape[1] or height <= depth.shape[0] or min(depth.shape) <= 2 * REACH:
        return 1 / enlarged
    colours = torch.tensor(resize_image(smaller, (depth.shape[1], depth.shape[0]))).permute(2, 0, 1).float()
    ramps = _ramps(inverse, colours)[None]
    touched = resize_maps(ramps[:, 0], (2 * depth.shape[1], 2 * depth.shape[0])) > 0
    on_ramp = torch.from_numpy(np.flatnonzero(resize_nearest(touched[0].numpy(), (width, height))))

    flat = enlarged.view(-1)
    for index in on_ramp.split(PIXELS_AT_ONCE):
        places = torch.stack([(2 * (index % width) + 1) / width - 1, (2 * (index // width) + 1) / height - 1], -1)
        sampled = grid_sample(ramps, places[None, None], padding_mode="border", align_corners=False)[0, :, 0]
        sureness, far, near, offset = sampled[:4]
        colour = torch.from_numpy(image.reshape(-1, 3).take(index.numpy(), axis=0)).T
        by_colour = (offset + (sampled[4:] * colour).sum(0)).clamp(-0.5, 0.5)
        by_place = (flat[index] - far) / (near - far).clamp(min=1e-9) - 0.5
        nearness = (0.5 + PLACE_WEIGHT * by_place + COLOUR_WEIGHT * by_colour).clamp(0, 1)
        flat[index] = torch.lerp(flat[index], torch.lerp(far, near, nearness), sureness)
    return enlarged.reciprocal_()
