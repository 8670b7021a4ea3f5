"""Which way is up, from how the camera was held and from the scene's floors and walls."""

import numpy as np

from depthcli.geometry.arrays import Array
from depthcli.io.shapes import Mesh

TOLERANCES = np.radians([25, 20, 15, 10, 8, 6, 6])
MOST_FACES = 100_000


def find_up(poses: Array, mesh: Mesh) -> Array:
    """`poses` are world to camera. People keep a camera's rows level, whether they look up or down."""
    rights, held = poses[:, 0, :3], -poses[:, 1, :3].mean(0)
    held /= np.linalg.norm(held) + 1e-9
    up = np.linalg.eigh(rights.T @ rights / len(poses) - 0.05 * np.outer(held, held))[1][:, 0]
    a, b, c = np.moveaxis(mesh.points[mesh.faces[:: 1 + len(mesh.faces) // MOST_FACES]], 1, 0)
    normals = np.cross(b - a, c - a)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-30
    for tolerance in TOLERANCES:
        cosines = np.abs(normals @ up)
        level, plumb = normals[cosines > np.cos(tolerance)], normals[cosines < np.sin(tolerance)]
        scatter = level.T @ level - plumb.T @ plumb + (0.02 * len(normals) + 1) * np.outer(up, up)
        up = np.linalg.eigh(scatter)[1][:, -1]
    return up if up @ held >= 0 else -up


def upright_axes(up: Array, first: Array) -> Array:
    """From the world's axes to glTF's: y up, with the first camera at the origin and facing along -z."""
    back = np.cross(first[0, :3], up)
    back = back / np.linalg.norm(back) if np.linalg.norm(back) > 1e-3 else -first[2, :3]
    change = np.eye(4)
    change[:3, :3] = np.cross(up, back), up, back
    change[:3, 3] = -change[:3, :3] @ np.linalg.inv(first)[:3, 3]
    return change
