"""Makes each frame's depth agree with its matches, and then with the frames around it."""

from collections import defaultdict
from collections.abc import Collection

import cv2
import numpy as np
import torch

from depthcli.geometry.arrays import Array, size_of
from depthcli.geometry.camera import Camera
from depthcli.geometry.flow import sample
from depthcli.geometry.motion import reproject
from depthcli.geometry.resize import resize_nearest
from depthcli.guiding.bending import spread
from depthcli.guiding.readings import cells_of, grid_size
from depthcli.reconstruction.adjustment import Solution, gather_points
from depthcli.reconstruction.observing import CORNERS
from depthcli.reconstruction.residuals import ACROSS, DOWN, linearise
from depthcli.reconstruction.view_graph import ViewGraph
from depthcli.reconstruction.workspace import Workspace

BENT_CELLS, COMPARED_CELLS = 56 * 42, 128 * 96
LINK_ERROR, TRIANGULATION_ERROR = 0.03, 0.02
"""In log depth: between two cells of one surface, and the least that a point has."""
STIFFNESS = 0.01
"""Each cell's pull towards no change."""
CORRELATION = 4
"""A corner's matches share their errors, so this many count as one."""
AGREEMENT, GUIDED_WEIGHT = 0.08, 10
NEIGHBOURS = (-1, 1, -2, 2, -4, 4, -7, 7)
"""In keyframes."""
MOST_LOOPS = 4


class Densifier:
    def __init__(self, workspace: Workspace, graph: ViewGraph, solution: Solution, guided: Collection[int]) -> None:
        self.workspace, self.graph, self.solution, self.guided = workspace, graph, solution, guided
        self.targets, self.partners = defaultdict[int, list[int]](list), defaultdict[int, set[int]](set)
        for first, second in graph.edges:
            self.targets[first].append(second)
            self.partners[first].add(second)
            self.partners[second].add(first)

    def triangulated(self, frame: int) -> Array:
        """Its inverse depth, bent to where its matches put its corners."""
        own, solution = self.workspace.observation(frame), self.solution
        if frame in self.guided:
            return own.nearness
        width, height = size_of(own.nearness)
        x, y = np.meshgrid(*(np.linspace(0, n - 1, side, dtype="f4") for n, side in ((ACROSS, width), (DOWN, height))))
        nearness = own.nearness * np.exp(sample(solution.grids[frame].reshape(DOWN, ACROSS).astype("f4"), x, y))
        if not (edges := [((frame, other), self.graph.edges[frame, other]) for other in self.targets[frame]]):
            return nearness
        pairs, points = np.array([pair for pair, _ in edges]), gather_points(self.workspace, solution, edges, CORNERS)
        motions, grids = (torch.from_numpy(one).float() for one in (solution.motion(*pairs.T), solution.grids[pairs]))
        found = linearise(points, motions, grids, solution.camera.tolist())
        trust = (1 / (1 + found.residuals[:, 0].square()) / (1 + (found.residuals[:, 1] / 4) ** 4)).numpy()
        along, parallax = found.along.numpy(), found.parallax.numpy()
        information, evidence = np.zeros((2, len(own.corners)))
        for at, (_, matches) in enumerate(edges):
            weights = (trust[at] * parallax[at] / CORRELATION)[: len(matches.corners)]
            information[matches.corners] += weights * parallax[at, : len(weights)]
            evidence[matches.corners] += weights * along[at, : len(weights)]
        grid, damping = (
            grid_size((width, height), BENT_CELLS),
            LINK_ERROR**2 / (1 + information * TRIANGULATION_ERROR**2),
        )
        cells = cells_of(own.corners, own.camera.size, grid)
        counts, sums = (
            np.bincount(cells, v * damping, grid[0] * grid[1]).reshape(grid[::-1]) for v in (information, evidence)
        )
        bend = spread(np.log(resize_nearest(nearness, grid) + 1e-6), counts + STIFFNESS, sums)
        bent: Array = nearness * np.exp(cv2.resize(bend.clip(-0.5, 0.5), (width, height)))
        return bent

    def agreed(self, frame: int) -> tuple[Array, Array]:
        """Its inverse depth, averaged with what keyframes see there, and the share of those that agree."""
        own, keyframes = self.workspace.map(f"triangulated-{frame}"), self.graph.keyframes
        at = int(np.searchsorted(keyframes, frame).clip(max=len(keyframes) - 1))
        near = {keyframes[at + step] for step in (0, *NEIGHBOURS) if 0 <= at + step < len(keyframes)}
        loops = sorted(self.partners[keyframes[at]].intersection(keyframes) - near, key=lambda key: -abs(key - frame))
        small = resize_nearest(own, grid_size(size_of(own), COMPARED_CELLS))
        rays = self._camera(frame).resized(size_of(small)).rays()
        others = sorted(near.union(loops[:MOST_LOOPS]) - {frame})
        motions = self.solution.motion(frame, np.array(others, int))
        theirs, expected = np.empty((2, len(others), *small.shape), np.float32)
        for at, other in enumerate(others):
            x, y, expected[at] = reproject(*rays, small, motions[at], self._camera(other))
            theirs[at] = sample(self.workspace.map(f"triangulated-{other}"), x, y, outside=np.nan)
        with np.errstate(all="ignore"):
            difference = np.log(theirs / expected)
        is_seen = np.isfinite(difference)
        difference[~is_seen] = 0
        weight = is_seen / (1 + np.square(np.square(difference / AGREEMENT)))
        agreeing = weight.sum(0)
        seen = (is_seen & (difference < 2 * AGREEMENT)).sum(0, np.float32)  # what is hidden there is not contradicted
        weight[[other in self.guided for other in others]] *= GUIDED_WEIGHT
        sums, weights = (weight * difference).sum(0), weight.sum(0)
        support = cv2.resize(((agreeing + 0.5) / (seen + 0.5)).clip(0, 1), size_of(own))
        if frame in self.guided:
            return own, support
        correction = cv2.blur(sums, (3, 3)) / (cv2.blur(weights, (3, 3)) + 1)
        return own * np.exp(cv2.resize(correction, size_of(own))), support

    def _camera(self, frame: int) -> Camera:
        return self.solution.refined(self.workspace.map_camera(frame))
