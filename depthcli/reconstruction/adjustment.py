"""Bundle adjustment with a depth prior: poses, each frame's depth correction and the camera, together."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from depthcli.geometry.arrays import Array
from depthcli.geometry.camera import Camera
from depthcli.geometry.motion import as_pose, rays_of
from depthcli.ops.torch_threads import in_torch_threads
from depthcli.reconstruction.matching import Matches, nearness_at
from depthcli.reconstruction.normal_equations import NormalEquations
from depthcli.reconstruction.residuals import ACROSS, DOWN, FIRST_NODE, NODES, SHARED, Points, linearise
from depthcli.reconstruction.view_graph import Pair, ViewGraph
from depthcli.reconstruction.workspace import Workspace

POINTS_OF_A_PAIR, PAIRS_AT_ONCE = 128, 32
SCALE_ERROR, SHAPE_ERROR, BEND_ERROR, GUIDE_ERROR = 0.7, 0.3, 0.08, 0.002
"""Priors, in log depth: of a frame's scale, of a node about it, between nodes, and of a node with a guide."""
CAMERA_ERRORS = np.array([0.1, 0.005, 0.005, 0.02, 0.1])
HELD = 1e18
ROUNDS, LATER_ROUNDS = 7, 3
CAUCHY = 1.5
OVER_RELAXATION = 1.7
"""Reweighted steps fall short, so those between the first two and the last are lengthened."""
WIDTH = 6 + NODES


@dataclass
class Solution:
    poses: Array
    """(frames, 4, 4), world to camera."""
    grids: Array
    velocities: Array
    """(frames, 3): the camera's turn from one frame to the next."""
    camera: Array

    @classmethod
    def starting_from(cls, poses: dict[int, Array], count: int) -> Self:
        solution = cls(
            np.tile(np.eye(4), (count, 1, 1)), np.zeros((count, NODES)), np.zeros((count, 3)), np.zeros(SHARED)
        )
        for frame, pose in poses.items():
            solution.poses[frame], around = pose, [one for one in (frame - 1, frame, frame + 1) if one in poses]
            turn = poses[around[-1]][:3, :3] @ poses[around[0]][:3, :3].T
            solution.velocities[frame] = Rotation.from_matrix(turn).as_rotvec() / max(1, len(around) - 1)
        return solution

    def refined(self, camera: Camera) -> Camera:
        """Distortion and the rolling shutter only keep the poses and depth from taking their blame."""
        (fx, fy, cx, cy), (log_zoom, x, y) = camera.values, self.camera[:3].tolist()
        return Camera(fx * math.exp(log_zoom), fy * math.exp(log_zoom), cx + x * fx, cy + y * fy, *camera.size)

    def motion(self, first: int | Array, second: int | Array) -> Array:
        return self.poses[second] @ np.linalg.inv(self.poses[first])


def gather_points(
    workspace: Workspace, solution: Solution, edges: Sequence[tuple[Pair, Matches]], count: int
) -> Points:
    """Up to `count` of each pair's matches."""
    values = np.zeros((len(Points._fields), len(edges), 2, count), np.float32)
    for at, (pair, matches) in enumerate(edges):
        kept = np.linspace(0, len(matches.corners) - 1, min(count, len(matches.corners))).round().astype(int)
        frames = list(map(workspace.observation, pair))
        for side, xy in enumerate((frames[0].corners[matches.corners[kept]], matches.found[kept])):
            camera, nearness = frames[side].camera, nearness_at(frames[side], xy)
            logs, places = np.log(np.maximum(nearness, 1e-3)), (xy + 0.5) / camera.size
            (x, y, _), (tilt, pan, roll) = rays_of(xy, camera).T, solution.velocities[pair[side]]
            skew = np.array([pan * (1 + x * x) - tilt * x * y - roll * y, pan * x * y - tilt * (1 + y * y) + roll * x])
            values[:, at, side, : len(kept)] = (
                x,
                y,
                logs,
                *places.T,
                *skew * (places[:, 1] - 0.5),
                camera.fx * (nearness > 0),
            )
    return Points(*torch.from_numpy(values))


def _grid_prior() -> Array:
    """The inverse covariance of a grid."""
    nodes = np.eye(NODES).reshape(DOWN, ACROSS, NODES)
    bends = np.vstack([np.diff(nodes, axis=axis).reshape(-1, NODES) for axis in (0, 1)])
    mean = np.full((NODES, NODES), 1 / NODES)
    prior: Array = (
        mean / NODES / SCALE_ERROR**2 + (np.eye(NODES) - mean) / SHAPE_ERROR**2 + bends.T @ bends / BEND_ERROR**2
    )
    return prior


def _to_frames(motions: Array) -> Array:
    """From two frames' unknowns and the camera's, to those of a pair's Jacobian."""
    turn, shift = motions[:, :3, :3], motions[:, :3, 3]
    spread = np.zeros((len(motions), FIRST_NODE + 2 * NODES, 2 * WIDTH + SHARED))
    spread[:, :3, :3] = spread[:, 3:6, 3:6] = -turn  # the adjoint of the motion
    spread[:, 3:6, :3] = -np.cross(shift[:, :, None], turn, axis=1)
    spread[:, :6, WIDTH : WIDTH + 6], spread[:, 6:FIRST_NODE, -SHARED:] = np.eye(6), np.eye(SHARED)
    spread[:, FIRST_NODE:-NODES, 6:WIDTH] = spread[:, -NODES:, WIDTH + 6 : -SHARED] = np.eye(NODES)
    return spread


@dataclass
class Adjustment:
    workspace: Workspace
    graph: ViewGraph
    solution: Solution
    guided: Collection[int]
    holds_poses: bool
    advance: Callable[[str], None]

    def run(self, holds_pinhole: bool) -> None:
        """Keyframes first, and then the frames between them."""
        solution, keyframes = self.solution, self.graph.keyframes
        keys, before = set(keyframes), solution.poses.copy()
        among_keys = [edge for edge in self.graph.edges.items() if keys.issuperset(edge[0])]
        self._solve(among_keys, keyframes, ROUNDS, np.array([holds_pinhole] * 3 + [False, False]))
        if others := sorted(self.graph.poses.keys() - keys):
            leaders = np.take(keyframes, (np.searchsorted(keyframes, others) - 1).clip(min=0))
            solution.poses[others] = before[others] @ np.linalg.inv(before[leaders]) @ solution.poses[leaders]
            rest = [edge for edge in self.graph.edges.items() if not keys.issuperset(edge[0])]
            self._solve(rest, others, LATER_ROUNDS, np.ones(SHARED, bool))

    def _solve(self, edges: list[tuple[Pair, Matches]], free: list[int], count: int, held: Array) -> None:
        """By Gauss-Newton. `held` has a boolean for each of the camera's unknowns."""
        solution, places = self.solution, np.full(len(self.solution.poses), -1)
        places[free] = range(len(free))
        edges.sort(key=lambda edge: min(edge[0]))
        parts = [edges[at : at + PAIRS_AT_ONCE] for at in range(0, len(edges), PAIRS_AT_ONCE)]
        batches = [
            (np.array([pair for pair, _ in part]), gather_points(self.workspace, solution, part, POINTS_OF_A_PAIR))
            for part in parts
        ]
        is_guided = np.isin(free, list(self.guided))[:, None, None]
        priors = np.where(is_guided, np.eye(NODES) / GUIDE_ERROR**2, _grid_prior())
        for done in range(count):
            equations = NormalEquations(len(free), WIDTH, SHARED)
            for pairs, terms in in_torch_threads(lambda batch: (batch[0], self._terms(*batch)), batches):
                for pair, normal, right in zip(places[pairs].tolist(), *terms, strict=True):
                    equations.add(pair, normal, right)
            equations.diagonal[:, 6:, 6:] += priors
            equations.right[:, 6:] -= (priors @ solution.grids[free, :, None])[..., 0]
            twist = np.arange(6)
            equations.diagonal[:, twist, twist] *= 1 + 1e-6
            equations.diagonal[:, twist, twist] += HELD if self.holds_poses else 1
            equations.corner += np.diag(np.where(held, HELD, CAMERA_ERRORS**-2))
            equations.shared_right -= solution.camera / CAMERA_ERRORS**2
            steps, shared = (step * (OVER_RELAXATION if 2 <= done < count - 1 else 1) for step in equations.solve())
            solution.grids[free] += steps[:, 6:].clip(-0.5, 0.5)
            solution.camera += np.where(held, 0, shared.clip(-0.3, 0.3))
            if not self.holds_poses:
                solution.poses[free] = [as_pose(step[:3], step[3:6]) for step in steps] @ solution.poses[free]
            self.advance("")

    def _terms(self, pairs: Array, points: Points) -> tuple[Array, Array]:
        """Each pair's normal matrix and right-hand side, under Cauchy's loss."""
        motions = self.solution.motion(*pairs.T)
        grids = torch.from_numpy(self.solution.grids[pairs]).float()
        residuals, jacobian, *_ = linearise(
            points, torch.from_numpy(motions).float(), grids, self.solution.camera.tolist()
        )
        sizes = residuals[:, :2].square().sum(1, keepdim=True)
        weights = (1 / (1 + sizes / CAUCHY**2)).repeat(1, 3, 1)
        weights[:, 2] /= 1 + residuals[:, 2].square()
        roots = weights.sqrt()
        rows = jacobian().mul_(roots[:, None]).flatten(2)
        normal, right = (
            (rows @ rows.mT).double().numpy(),
            (rows @ (residuals * roots).flatten(1)[..., None]).double().numpy(),
        )
        normal *= 1 + 1e-5 * np.eye(len(rows[0]))  # float32's rounding must not make it indefinite
        spread = _to_frames(motions)
        return spread.mT @ normal @ spread, (spread.mT @ right)[..., 0]
