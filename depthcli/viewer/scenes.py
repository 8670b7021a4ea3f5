"""The page of a reconstructed scene."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from depthcli.geometry.arrays import Array
from depthcli.io.shapes import Mesh
from depthcli.kinds import Kind
from depthcli.viewer.page import name_of, packed, write_page

MOST_POINTS = 400_000


def write_scene_page(path: Path, mesh: Mesh, poses: Sequence[Array], axes: Array, kind: Kind, title: str) -> None:
    """`poses` are camera to world. The rows of `axes` are the page's right, down and ahead."""
    step, centres = 1 + len(mesh.points) // MOST_POINTS, np.array([pose[:3, 3] for pose in poses]) @ axes.T
    points, corners = mesh.points[::step] @ axes.T, mesh.points[mesh.faces]
    areas = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]) / 2
    normals = np.column_stack([np.bincount(mesh.faces.ravel(), axis.repeat(3), len(mesh.points)) for axis in areas.T])
    normals = normals[::step] @ axes.T
    low, high = np.percentile(everything := np.vstack([points, centres]), [1, 99], axis=0)
    middle = (low + high) / 2
    quantum = float(np.abs(everything - middle).max()) / 32767 + 1e-12
    scene = {
        "points": packed(np.rint((points - middle) / quantum), "<i2"),
        "colours": packed(np.pad(mesh.colours[::step], ((0, 0), (0, 1)), constant_values=255), "u1"),
        "normals": packed(127 * normals / (np.linalg.norm(normals, axis=1, keepdims=True) + 1e-30), "i1"),
        "quantum": quantum,
        "spacing": 1.3 * float(np.sqrt(np.linalg.norm(areas, axis=1).sum() / max(1, len(points)))),
        "radius": float(np.linalg.norm(high - low)) / 2,
        "path": (centres - middle).round(4).tolist(),
    }
    write_page(path, title, f"{len(poses)} frames · {name_of(kind)} · the camera's path is orange", kind, scene)
