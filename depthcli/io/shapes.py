"""Depth as 3-D files: a coloured point cloud and a textured mesh."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from depthcli.geometry.arrays import Array, size_of
from depthcli.geometry.camera import Camera
from depthcli.geometry.edges import depth_edges, solid_depth
from depthcli.io.gltf import write_mesh
from depthcli.io.images import encode_image

MESH_VERTICES = 500_000
TEXTURE_SIDE = 4096
PLY_VERTEX = np.dtype([("x", "<f4"), ("y", "<f4"), ("z", "<f4"), ("colour", "V3")])


class Mesh(NamedTuple):
    points: Array
    colours: Array
    faces: Array

    def only(self, faces: Array) -> "Mesh":
        """With these faces, and none but their points."""
        used = np.bincount(faces.ravel(), minlength=len(self.points)) > 0
        return Mesh(self.points[used], self.colours[used], (used.cumsum() - 1)[faces])

    def welded(self, step: float = 1e-3) -> "Mesh":
        """The points in each cube of this side become one."""
        mesh = self.only(self.faces)
        cells = np.rint(mesh.points / step).astype(np.int64)
        order = np.lexsort(cells.T)
        is_new = np.ones(len(order), bool)
        is_new[1:] = (cells[order[1:]] != cells[order[:-1]]).any(1)
        leaders = np.empty_like(order)
        leaders[order] = order[is_new][is_new.cumsum() - 1]
        faces = leaders[mesh.faces]
        return mesh.only(faces[(faces != np.roll(faces, 1, axis=1)).all(1)])

    def without_pieces_under(self, points: int) -> "Mesh":
        from scipy.sparse import coo_array, csgraph  # slow to import

        ends = self.faces[:, :2].ravel(), self.faces[:, 1:].ravel()
        links = coo_array((np.ones(len(ends[0]), bool), ends), shape=(len(self.points),) * 2)
        pieces = csgraph.connected_components(links, directed=False)[1]
        return self.only(self.faces[np.bincount(pieces)[pieces[self.faces[:, 0]]] >= points])


def write_ply(path: Path, depth: Array, image: Array, camera: Camera) -> None:
    """One point for each pixel that lies on a surface, in camera axes."""
    depth, (x, y) = solid_depth(depth, camera), camera.rays()
    vertices = _vertices((x * depth, y * depth, depth), image)
    _write_vertices(path, vertices.compress(depth.ravel() > 0))


def write_points(path: Path, points: Array, colours: Array) -> None:
    _write_vertices(path, _vertices(points.T, colours))


def _vertices(axes: Iterable[Array], colours: Array) -> Array:
    vertices = np.empty(colours.shape[:-1], PLY_VERTEX)
    vertices["x"], vertices["y"], vertices["z"] = axes
    vertices["colour"] = np.ascontiguousarray(colours).view("V3")[..., 0]
    return vertices.ravel().view(f"V{PLY_VERTEX.itemsize}")


def _write_vertices(path: Path, vertices: Array) -> None:
    properties = [f"float {axis}" for axis in "xyz"] + [f"uchar {name}" for name in ("red", "green", "blue")]
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(vertices)}"]
    with path.open("wb") as file:
        file.write("\n".join([*header, *(f"property {p}" for p in properties), "end_header\n"]).encode())
        file.write(vertices.view(np.uint8).data)


def triangles(depth: Array, camera: Camera) -> Array:
    """Two to a pixel, facing the camera, less those that would bridge a depth edge or a hole."""
    index = np.arange(depth.size, dtype=np.int32).reshape(depth.shape)
    (across, down), faces = depth_edges(depth, camera), []
    here, right, below, opposite = np.s_[:-1, :-1], np.s_[:-1, 1:], np.s_[1:, :-1], np.s_[1:, 1:]
    for corners, cut in (
        ((here, below, right), across[:-1] | down[:, :-1] | (depth[here] == 0)),
        ((right, below, opposite), across[1:] | down[:, 1:] | (depth[opposite] == 0)),
    ):
        whole = ~cut
        faces.append(np.stack([index[corner][whole] for corner in corners], axis=1))
    return np.concatenate(faces)


def write_glb(path: Path, depth: Array, image: Array, camera: Camera) -> None:
    """A mesh in glTF's axes (y up, looking along -z), with the image as its texture."""
    step = math.ceil(math.sqrt(depth.size / MESH_VERTICES))
    uv = np.stack(
        np.meshgrid(*((np.arange(0, side, step, dtype="f4") + 0.5) / side for side in size_of(depth))), axis=-1
    )
    camera = camera.subsampled(step)
    depth = solid_depth(depth[::step, ::step], camera)
    points = camera.back_project(depth)
    points[..., 1] *= -1
    points[..., 2] *= -1
    texture = Image.fromarray(image)
    texture.thumbnail((TEXTURE_SIDE, TEXTURE_SIDE))
    jpeg = encode_image(np.asarray(texture), "jpeg", quality=92)
    write_mesh(path, points.reshape(-1, 3), uv.reshape(-1, 2), triangles(depth, camera), jpeg)


def read_cloud(path: Path) -> Array:
    """(N, 3) points of a PLY file that was written here."""
    vertices = np.frombuffer(path.read_bytes().partition(b"end_header\n")[2], PLY_VERTEX)
    return np.column_stack([vertices[axis] for axis in "xyz"])
