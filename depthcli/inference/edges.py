"""Enlarges a depth map so that its edges are sharp and lie on the picture's.

A network draws a depth edge as a ramp. Around each ramp this finds the depth and the mean colour on
either side, and gives every pixel to the side that its colour and its place on the ramp suggest.
Surfaces away from ramps are only interpolated, so their texture never leaks into the depth.
"""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, grid_sample, interpolate, pad

from depthcli.geometry.arrays import Array, size_of
from depthcli.geometry.resize import resize_image
from depthcli.plugin.network import resize_maps

REACH = 3
"""How far a ramp extends to each side, in pixels of the small map."""
SMALLEST_JUMP = 0.06
PLACE_WEIGHT, COLOUR_WEIGHT = 3.0, 2.0
COLOUR_NOISE = 25.0
PIXELS_AT_ONCE = 2**19


def _largest(maps: Tensor, radius: int) -> Tensor:
    padded = pad(maps, (radius,) * 4, mode="replicate")
    for dim in (-1, -2):
        length, widest = padded.shape[dim] - 2 * radius, padded
        padded = widest.narrow(dim, 0, length)
        for offset in range(1, 2 * radius + 1):
            padded = torch.maximum(padded, widest.narrow(dim, offset, length))
    return padded


def _ramps(inverse: Tensor, colours: Tensor) -> Tensor:
    """Channels: how surely this is a ramp, its far and near inverse depth, and a colour classifier."""
    extremes = _largest(torch.stack([-inverse, inverse]), REACH)
    far, near = -extremes[0], extremes[1]
    jump = near - far
    # Inverse depth is linear on a plane, so twice the window spans twice the range. A step's stays.
    steepness = jump / _largest(extremes, REACH).sum(0).clamp(min=1e-9)
    sureness = ((steepness - 0.55) / 0.1).clamp(0, 1) * (jump / near / SMALLEST_JUMP - 1).clamp(0, 1)

    nearness = (inverse - far) / jump.clamp(min=1e-9)
    sides = torch.stack([1 - nearness, nearness]).square() + 1e-3
    weighted = (sides[:, None] * torch.cat([colours, torch.ones_like(colours[:1])])).flatten(0, 1)[None]
    sums = avg_pool2d(weighted.contiguous(memory_format=torch.channels_last), 2 * REACH + 3, 1, REACH + 1)[0]
    far_colour, near_colour = sums[:3] / sums[3], sums[4:7] / sums[7]
    contrast = near_colour - far_colour
    axis = contrast / (contrast.square().sum(0) + COLOUR_NOISE**2)
    offset = -(axis * (near_colour + far_colour)).sum(0) / 2
    return torch.cat([torch.stack([sureness, far, near, offset]), axis])


def enlarge_along_edges(depth: Tensor, picture: Array) -> Tensor:
    """From (h, w) positive depth on the CPU to the picture's size."""
    width, height = size_of(picture)
    inverse = 1 / depth
    enlarged = resize_maps(inverse[None], (width, height))[0]
    if width <= depth.shape[1] or height <= depth.shape[0]:
        return 1 / enlarged
    colours = torch.tensor(resize_image(picture, (depth.shape[1], depth.shape[0]))).permute(2, 0, 1).float()
    ramps = _ramps(inverse, colours)[None]
    on_ramp = interpolate((ramps[:, :1] > 0).byte(), (height, width), mode="nearest-exact")

    flat = enlarged.view(-1)
    for index in on_ramp.view(-1).nonzero()[:, 0].split(PIXELS_AT_ONCE):
        places = torch.stack([(2 * (index % width) + 1) / width - 1, (2 * (index // width) + 1) / height - 1], -1)
        sampled = grid_sample(ramps, places[None, None], padding_mode="border", align_corners=False)[0, :, 0]
        sureness, far, near, offset = sampled[:4]
        colour = torch.from_numpy(picture.reshape(-1, 3).take(index.numpy(), axis=0)).T
        by_colour = (offset + (sampled[4:] * colour).sum(0)).clamp(-0.5, 0.5)
        by_place = (flat[index] - far) / (near - far).clamp(min=1e-9) - 0.5
        nearness = (0.5 + PLACE_WEIGHT * by_place + COLOUR_WEIGHT * by_colour).clamp(0, 1)
        flat[index] = torch.lerp(flat[index], torch.lerp(far, near, nearness), sureness)
    return enlarged.reciprocal_()
