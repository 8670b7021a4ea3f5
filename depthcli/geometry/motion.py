"""A camera's rigid motion between two views. A pose is a 4×4 matrix."""

import cv2
import numpy as np

from depthcli.geometry.arrays import Array
from depthcli.geometry.camera import Camera


def as_pose(turn: Array, shift: Array) -> Array:
    """From a rotation vector and a translation."""
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = cv2.Rodrigues(np.asarray(turn, float))[0], np.ravel(shift)
    return pose


def rays_of(xy: Array, camera: Camera) -> Array:
    """(…, 3) with z of one, from (…, 2) pixels."""
    rays = np.ones((*xy.shape[:-1], 3), xy.dtype)
    rays[..., 0], rays[..., 1] = (xy[..., 0] - camera.cx) / camera.fx, (xy[..., 1] - camera.cy) / camera.fy
    return rays


def reproject(x: Array, y: Array, nearness: Array, motion: Array, camera: Camera) -> tuple[Array, Array, Array]:
    """Column, row and inverse depth in the other camera, from x / z, y / z and inverse depth. Behind it is NaN."""
    across, down, ahead = (a * x + (b * y + c) + d * nearness for a, b, c, d in motion[:3].tolist())
    inverse = 1 / np.where(ahead > 0.05, ahead, np.nan)
    return across * inverse * camera.fx + camera.cx, down * inverse * camera.fy + camera.cy, nearness * inverse


def fit_motion(
    rays: Array, nearness: Array, seen: Array, start: Array, tolerance: float, rounds: int = 8
) -> tuple[Array, Array]:
    """The motion that takes points to the rays `seen`, and their errors, by Gauss-Newton under Cauchy's loss.

    Errors are in radians, about. Inverse depth lets the sky take part, and a pure rotation needs no special case.
    """
    motion = start
    for _ in range(rounds):
        moved = rays @ motion[:3, :3].T + nearness[:, None] * motion[:3, 3]
        ahead = np.maximum(moved[:, 2], 0.05)
        x, y, near, zero = moved[:, 0] / ahead, moved[:, 1] / ahead, nearness / ahead, np.zeros(len(rays))
        errors = np.stack([seen[:, 0] - x, seen[:, 1] - y])
        lengths = np.hypot(*errors)
        slopes = np.array([[-x * y, -1 - y * y], [1 + x * x, x * y], [-y, x], [near, zero], [zero, near],
                           [-x * near, -y * near]]).reshape(6, -1)  # fmt: skip
        weighted = slopes * np.tile(1 / (1 + (lengths / max(tolerance, np.median(lengths))) ** 2), 2)
        normal = weighted @ slopes.T
        step = np.linalg.solve(normal + np.diag(1e-4 * normal.diagonal() + 1e-12), weighted @ errors.ravel())
        motion = as_pose(step[:3], step[3:]) @ motion
    return motion, lengths
