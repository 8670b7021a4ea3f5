"""Learned affinities: a small network weighs what each of a pixel's nearest readings says about it.

This is bilateral propagation (Tang et al., 2024), on top of a prediction. It sees only differences, so it serves any
scale and any density. recipes/propagation.py trains it.
"""

import math
from functools import cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from safetensors.torch import load_file
from scipy.spatial import KDTree
from torch import Tensor, nn
from torch.nn.functional import grid_sample

from depthcli.geometry.arrays import Array
from depthcli.geometry.resize import resize_nearest
from depthcli.guiding.readings import Readings, cells_of, centres, grid_size, look_up
from depthcli.guiding.shrinking import shrunk_image

NEIGHBOURS, FEATURES, WIDTH = 8, 16, 24
WEIGHTS = Path(__file__).with_name("propagation.safetensors")
PIXELS_AT_ONCE = 2048
COLOUR_CELLS, EDGE_CELLS = 960 * 720, 120 * 90


class Neighbourhood(NamedTuple):
    """Each is (NEIGHBOURS, pixels), and the features have FEATURES before that. Depths are logarithms."""

    features: Tensor
    closeness: Tensor
    """Zero at the rim, so that nothing jumps as a reading enters."""
    measured: Tensor
    """The reading less the pixel's bent prediction."""
    predicted: Tensor
    """The pixel's prediction less the reading's."""


class Affinities(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.shared = nn.Linear(FEATURES, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.second, self.last = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 2)

    def forward(self, near: Neighbourhood) -> Tensor:
        """(pixels,): what to add to the bent prediction."""

        def apply(layer: nn.Linear, x: Tensor) -> Tensor:
            return torch.addmm(layer.bias[:, None], layer.weight, x.flatten(1)).view(-1, *x.shape[1:])

        x = apply(self.first, near.features).relu_()
        pooled = (x * (near.closeness / (near.closeness.sum(0) + 1e-9))).sum(1, keepdim=True)
        logits, trust = apply(self.last, apply(self.second, x).add_(apply(self.shared, pooled)).relu_())
        weights = near.closeness * logits.clamp(-20, 20).exp()
        return (weights * (near.measured + trust.sigmoid() * near.predicted)).sum(0) / (weights.sum(0) + 1)


@cache
def trained(network_type: type[nn.Module], weights: Path) -> nn.Module:
    with torch.inference_mode(False):
        network = network_type().requires_grad_(False)
        network.load_state_dict(load_file(weights))
    return network


def squashed(differences: Tensor) -> Tensor:
    return 2 * differences / (0.1 + differences.abs())


class Propagation:
    def __init__(self, image: Array, log_depth: Array, bend: Array, readings: Readings, spacing: float) -> None:
        """`readings` need only be those near the pixels that will be asked for. `spacing` is that of all."""
        self.size, self.log_depth, self.readings = readings.size, log_depth, readings
        self.side = math.sqrt(math.prod(self.size))
        cell = self.size[0] / log_depth.shape[1]
        self.reach, self.block = 4 * spacing + 0.015 * self.side, min(max(spacing / 3, 2 * cell), self.side / 80)
        self.colours = cv2.blur(shrunk_image(image, COLOUR_CELLS), (2, 2))
        coarse, around = resize_nearest(log_depth, grid_size(self.size, EDGE_CELLS)), np.ones((3, 3), np.uint8)
        maps = [cv2.resize(bend, coarse.shape[::-1]), cv2.erode(coarse, around), cv2.dilate(coarse, around)]
        self.smooth_maps = torch.from_numpy(np.stack(maps))[None]
        self.tree = KDTree(readings.xy, balanced_tree=False, compact_nodes=False)
        self.measured = torch.cat([self._describe(readings.xy), torch.from_numpy(readings.log_depth)[None]])

    def __call__(self, xy: Array) -> Array:
        """Log depth at (N, 2) points."""
        own, at = self._describe(xy), self._nearest(xy)
        log_depth, reached = own[2] + own[3], (at[0] < len(self.readings)).nonzero()[:, 0]
        for part in reached.split(PIXELS_AT_ONCE) if len(reached) else ():
            log_depth[part] += trained(Affinities, WEIGHTS)(self._gather(own[:, part], at[:, part]))
        return log_depth.numpy()

    def neighbourhood(self, xy: Array) -> tuple[Tensor, Neighbourhood]:
        """For training, with the bent prediction."""
        own = self._describe(xy)
        return own[2] + own[3], self._gather(own, self._nearest(xy))

    def _describe(self, xy: Array) -> Tensor:
        """(9, N): x and y, the prediction, its bend, the least and the most around it, and three colours."""
        points = torch.from_numpy(xy)
        grid = ((2 * points + 1) / torch.tensor(self.size) - 1)[None, None]
        smooth = grid_sample(self.smooth_maps, grid, padding_mode="border", align_corners=False)[0, :, 0]
        own, colours = (torch.from_numpy(look_up(values, xy, self.size)) for values in (self.log_depth, self.colours))
        return torch.cat([points.T, own[None], smooth, (colours.T / 255 + 0.03).log()])

    def _nearest(self, xy: Array) -> Tensor:
        """(NEIGHBOURS, N) indices, past the last where there are too few. Points that lie together share a search."""
        grid = grid_size(self.size, round((self.side / self.block) ** 2))
        blocks, which = np.unique(cells_of(xy, self.size, grid), return_inverse=True)
        _, found = self.tree.query(
            centres(blocks, grid, self.size), NEIGHBOURS, distance_upper_bound=self.reach,
            workers=torch.get_num_threads(),
        )  # fmt: skip
        return torch.from_numpy(found[which].T)

    def _gather(self, own: Tensor, at: Tensor) -> Neighbourhood:
        present, own = at < len(self.readings), own[:, None]
        theirs = self.measured.index_select(1, (at * present).flatten()).unflatten(1, at.shape)
        x, y, prediction, _, _, _, red, green, blue = theirs[:9] - own
        distance = torch.where(present, (x * x + y * y).sqrt(), self.reach)
        rim = (1.1 * distance.amax(0) + 0.5).clamp(max=self.reach)
        x, y, share = x / rim, y / rim, distance / rim
        taper = (1 - share).clamp(min=0).square()
        x, y = x.clamp(-1, 1), y.clamp(-1, 1)
        centroid = [(taper * along).sum(0) / (taper.sum(0) + 1e-9) for along in (x, y)]
        measured = theirs[9] - own[2] - own[3]
        steps = torch.stack(
            torch.broadcast_tensors(
                measured, prediction, measured - prediction, theirs[9] - theirs[2] - theirs[3],
                theirs[2] - theirs[4], theirs[5] - theirs[2], own[2] - own[4], own[5] - own[2],
                green / 4, (red - green).abs() + (blue - green).abs(), green.abs() / 2,
            )
        )  # fmt: skip
        places = torch.broadcast_tensors(
            2 * share - 1, 2 * y, 2 * x.abs(), 6 * (x * centroid[0] + y * centroid[1]), (20 * rim / self.side).log()
        )
        features = torch.cat([squashed(steps), torch.stack(places)])
        return Neighbourhood(features, taper / (share.square() + 1e-4), measured, -prediction)
