"""Normals of measured depth, which is too noisy and too coarsely stepped for one-pixel differences.

Inverse depth is linear in pixel coordinates on a plane, so its mean slope over a window gives the
plane's normal.
"""

import numpy as np

from depthcli.geometry.arrays import Array, is_valid, size_of
from depthcli.geometry.camera import Camera

WINDOW_ANGLE = 0.016
"""Half the window, in radians: 8 pixels for a Kinect at 640×480."""
EDGE_SLOPE = 12.0
"""Neighbours on a surface steeper than this (85° to the view) are taken to straddle an edge..."""
EDGE_RATIO, EDGE_METRES = 0.04, 0.045
"""...unless they are within a sensor's noise, or one step of depth that was stored in 8 bits."""
NEIGHBOURS = ((np.s_[:, :-1], np.s_[:, 1:]), (np.s_[:-1, :], np.s_[1:, :]))


def _window_sums(maps: Array, radius: int) -> Array:
    """A box filter over each of (N, H, W) maps, with zeros outside."""
    import cv2  # slow to import, and many commands need no normals

    window, planes = (2 * radius + 1,) * 2, maps.view(np.uint8) if maps.dtype == bool else maps
    return np.stack(
        [cv2.boxFilter(p, cv2.CV_32F, window, normalize=False, borderType=cv2.BORDER_CONSTANT) for p in planes]
    )


def plane_normals(inverse: Array, across: Array, down: Array, camera: Camera) -> Array:
    """(3, H, W) normals of any length, from inverse depth and its change per pixel."""
    x, y = across * np.float32(camera.fx), down * np.float32(camera.fy)
    ray_x, ray_y = camera.rays()
    return np.stack([x, y, inverse - x * ray_x - y * ray_y])


class NormalEstimator:
    """Finds where a measured map is smooth, then fits normals there, to it or to a prediction of it."""

    def __init__(self, depth: Array, camera: Camera) -> None:
        camera = camera.resized(size_of(depth))
        self.camera = camera
        self.radius = max(1, round(WINDOW_ANGLE * camera.fx))
        self.valid = is_valid(depth)
        depth = np.where(self.valid, depth, np.float32(np.nan))
        limit = np.maximum(depth * max(EDGE_RATIO, EDGE_SLOPE / camera.fx), EDGE_METRES)

        # Pairs of neighbours, across and down. A comparison with a hole's NaN is false both ways.
        self.pairs = np.zeros((2, *depth.shape), bool)
        edges = np.zeros(depth.shape, bool)
        for axis, (here, there) in enumerate(NEIGHBOURS):
            jump = np.abs(depth[there] - depth[here])
            self.pairs[axis][here] = jump <= limit[here]
            edges[here] |= jump > limit[here]
        self.counts = _window_sums(self.pairs, self.radius)
        enough = self.counts.min(axis=0) >= (self.radius + 1) ** 2 + self.radius
        self.usable: Array = self.valid & enough & (_window_sums(edges[None], self.radius)[0] == 0)

    def directions(self, depth: Array) -> Array:
        """(3, H, W) normals of any length. They mean something only where `usable`."""
        inverse = np.zeros(depth.shape, np.float32)
        np.divide(1, depth, out=inverse, where=self.valid)
        steps = np.zeros(self.pairs.shape, np.float32)
        for axis, (here, there) in enumerate(NEIGHBOURS):
            np.subtract(inverse[there], inverse[here], out=steps[axis][here])
        steps *= self.pairs
        across, down = _window_sums(steps, self.radius) / np.maximum(self.counts, 1)
        return plane_normals(inverse, across, down, self.camera)


def estimate_normals(depth: Array, camera: Camera) -> Array:
    """Unit normals (H, W, 3); zero at holes and wherever the window would cross a depth edge."""
    estimator = NormalEstimator(depth, camera)
    directions = estimator.directions(depth)
    length = np.sqrt(np.einsum("chw,chw->hw", directions, directions))
    directions *= estimator.usable / np.maximum(length, 1e-20)
    return np.moveaxis(directions, 0, -1)
