"""Enlarges a depth map and narrows its edges, by warp sharpening (Arad and Gotsman, 1999).

A network draws a depth edge as a ramp. Each pixel near one takes its value from a little farther out. That makes no
new extremes, so there are no ridges; outlines stay smooth; and a plane, which has no ramp, stays where it is.
"""

import torch
from torch import Tensor
from torch.nn.functional import grid_sample, interpolate, pad

from depthcli.geometry.arrays import Size

STRENGTH, REACH = 4.0, 2.0
"""The gain of the displacement, and its bound in pixels of the small map."""
GENTLEST_RAMP = 0.02
"""A change of log depth from one pixel to the next. Gentler slopes hardly move anything."""
BLUR_PASSES = 2
LARGEST_WARP = 6
"""Times the small map's size. Beyond that the result is only interpolated."""


def _blurred(values: Tensor) -> Tensor:
    for _ in range(BLUR_PASSES):
        wide = pad(values[None], (1, 1, 1, 1), "replicate")[0]
        rows = wide[:-2] + 2 * wide[1:-1] + wide[2:]
        values = (rows[:, :-2] + 2 * rows[:, 1:-1] + rows[:, 2:]) / 16
    return values


def _displacements(depth: Tensor) -> Tensor:
    """(2, h, w): how far off each pixel takes its value, with the map spanning -1 to 1."""
    steepness = _blurred(torch.hypot(*torch.gradient(depth.log())))
    down, across = torch.gradient((steepness + GENTLEST_RAMP).log())
    shifts = REACH * torch.tanh(-STRENGTH / REACH * torch.stack([across, down]))
    return shifts * torch.tensor([2 / depth.shape[1], 2 / depth.shape[0]])[:, None, None]


def enlarge_sharply(depth: Tensor, others: list[Tensor], size: Size) -> list[Tensor]:
    """From (h, w) positive depth on the CPU, and maps of that size that must follow its edges."""
    maps, (height, width) = torch.stack([1 / depth, *others])[None], depth.shape
    if size[0] > width > 1 and size[1] > height > 1:
        columns, rows = min(size[0], LARGEST_WARP * width), min(size[1], LARGEST_WARP * height)
        grid = interpolate(_displacements(depth)[None], (rows, columns), mode="bilinear")
        grid[:, 0] += (2 * torch.arange(columns) + 1) / columns - 1
        grid[:, 1] += (2 * torch.arange(rows)[:, None] + 1) / rows - 1
        maps = grid_sample(maps, grid.permute(0, 2, 3, 1), padding_mode="border", align_corners=False)
    if maps.shape[2:] != size[::-1]:
        maps = interpolate(maps, size[::-1], mode="bilinear")
    inverse, *enlarged = maps[0]
    return [inverse.reciprocal_(), *enlarged]
