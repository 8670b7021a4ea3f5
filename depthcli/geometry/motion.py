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
    projection = (camera.matrix @ motion[:3]).tolist()
    across, down, ahead = (a * x + (b * y + c) + d * nearness for a, b, c, d in projection)
    inverse = 1 / np.where(ahead > 0.05, ahead, np.nan)
    return across * inverse, down * inverse, nearness * inverse


def fit_motion(
    rays: Array, nearness: Array, seen: Array, start: Array, tolerance: float, rounds: int = 8
) -> tuple[Array, Array]:
    """The motion that takes points to the rays `seen`, and their errors, by Gauss-Newton under Cauchy's loss.

    Errors are in radians, about. Inverse depth lets the sky take part, and a pure rotation needs no special case.
    """
    motion, points, targets = start, np.vstack([rays.T, nearness], dtype=float), seen.T[:2].astype(float)
    slopes = np.zeros((6, 2, len(rays)))
    for _ in range(rounds):
        moved = motion[:3] @ points
        ahead = np.maximum(moved[2], 0.05)
        x, y = place = moved[:2] / ahead
        near, errors = points[3] / ahead, targets - place
        lengths = np.hypot(*errors)
        slopes[0], slopes[1], slopes[5] = -y * place - [[0], [1]], x * place + [[1], [0]], -near * place
        slopes[2, 0], slopes[2, 1], slopes[3, 0], slopes[4, 1] = -y, x, near, near
        usual = np.partition(lengths, len(lengths) // 2)[len(lengths) // 2]
        weighted = (slopes / (1 + (lengths / max(tolerance, usual)) ** 2)).reshape(6, -1)
        normal = weighted @ slopes.reshape(6, -1).T
        step = np.linalg.solve(normal + np.diag(1e-4 * normal.diagonal() + 1e-12), weighted @ errors.ravel())
        motion = as_pose(step[:3], step[3:]) @ motion
    return motion, lengths
