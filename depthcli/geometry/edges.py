"""Depth edges, across which no surface runs, and the flying pixels on them."""

import numpy as np

from depthcli.geometry.arrays import Array
from depthcli.geometry.camera import Camera

STEEP, SHEER = 8.0, 80.0
"""Tangents of the angle between a surface and the image plane. Between the two, a far road can be real."""
RAMP_ANGLE = 0.015
"""How wide a network draws an edge, in radians."""
KINK = 2.5


def depth_edges(depth: Array, camera: Camera) -> tuple[Array, Array]:
    """(H, W - 1) and (H - 1, W): the steps to the right and down that leave a surface. Invalid depth is zero.

    Inverse depth is linear on a plane. So a steep step is an edge unless those some way off are as steep.
    """
    found = []
    for axis, focal, here, there in (
        (1, camera.fx, np.s_[:, :-1], np.s_[:, 1:]),
        (0, camera.fy, np.s_[:-1], np.s_[1:]),
    ):
        first, second = depth[here], depth[there]
        edges = np.abs(second - first) > np.minimum(first, second) * np.float32(STEEP / focal)
        at = list(np.divmod(np.flatnonzero(edges), max(1, edges.shape[1])))
        reach, slopes = max(2, round(RAMP_ANGLE * focal)), []
        with np.errstate(divide="ignore", invalid="ignore"):
            for offset in (0, -reach, reach):
                place = tuple((i + offset).clip(0, edges.shape[axis] - 1) if n == axis else i for n, i in enumerate(at))
                slopes.append(np.nan_to_num(1 / second[place] - 1 / first[place], posinf=0, neginf=0))
            continued = np.maximum(slopes[1] / slopes[0], slopes[2] / slopes[0]) > 1 / KINK
            gentle = np.abs(slopes[0]) * np.maximum(first[*at], second[*at]) < SHEER / focal
        edges[*at] = ~(continued & gentle & (slopes[0] != 0))
        found.append(edges)
    return found[0], found[1]


def solid_depth(depth: Array, camera: Camera) -> Array:
    """With zero for what belongs in no 3-D output: invalid, infinitely far, or afloat between two surfaces."""
    depth = np.where(depth < np.inf, depth, np.float32(0))
    across, down = depth_edges(depth, camera)
    depth[:, 1:-1][across[:, :-1] & across[:, 1:]] = 0
    depth[1:-1][down[:-1] & down[1:]] = 0
    return depth
