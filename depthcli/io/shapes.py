"""Depth as 3-D files: a coloured point cloud and a textured mesh."""

import math
from functools import reduce
from pathlib import Path

import numpy as np
from PIL import Image

from depthcli.geometry.arrays import Array, is_known, size_of
from depthcli.geometry.camera import Camera
from depthcli.geometry.normals import EDGE_SLOPE
from depthcli.io.gltf import write_mesh
from depthcli.io.images import encode_image

MESH_VERTICES = 500_000
TEXTURE_SIDE = 4096
PLY_VERTEX = np.dtype([("point", "<f4", 3), ("colour", "u1", 3)])


def write_ply(path: Path, depth: Array, image: Array, camera: Camera) -> None:
    """One point for each known pixel, in camera axes."""
    vertices = np.empty(depth.shape, PLY_VERTEX)
    vertices["point"], vertices["colour"] = camera.back_project(depth), image
    known = is_known(depth)
    vertices = vertices.ravel() if known.all() else vertices[known]
    properties = [f"float {axis}" for axis in "xyz"] + [f"uchar {name}" for name in ("red", "green", "blue")]
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(vertices)}"]
    with path.open("wb") as file:
        file.write("\n".join([*header, *(f"property {p}" for p in properties), "end_header\n"]).encode())
        vertices.tofile(file)


def triangles(depth: Array, camera: Camera) -> Array:
    """Two to a pixel, facing the camera, less those that would bridge a depth edge or a hole."""
    index = np.arange(depth.size, dtype=np.int32).reshape(depth.shape)
    here, right, below, across = np.s_[:-1, :-1], np.s_[:-1, 1:], np.s_[1:, :-1], np.s_[1:, 1:]
    faces = []
    for corners in ((here, below, right), (right, below, across)):
        nearest, farthest = (reduce(pick, (depth[corner] for corner in corners)) for pick in (np.minimum, np.maximum))
        whole = (nearest > 0) & (farthest <= nearest * (1 + EDGE_SLOPE / camera.fx))
        faces.append(np.stack([index[corner][whole] for corner in corners], axis=1))
    return np.concatenate(faces)


def write_glb(path: Path, depth: Array, image: Array, camera: Camera) -> None:
    """A mesh in glTF's axes (y up, looking along -z), with the picture as its texture."""
    step = math.ceil(math.sqrt(depth.size / MESH_VERTICES))
    uv = np.stack(
        np.meshgrid(*((np.arange(0, side, step, dtype="f4") + 0.5) / side for side in size_of(depth))), axis=-1
    )
    depth, camera = depth[::step, ::step], camera.subsampled(step)
    points = camera.back_project(depth)
    points[..., 1] *= -1
    points[..., 2] *= -1
    texture = Image.fromarray(image)
    texture.thumbnail((TEXTURE_SIDE, TEXTURE_SIDE))
    jpeg = encode_image(np.asarray(texture), "jpeg", quality=92)
    write_mesh(path, points.reshape(-1, 3), uv.reshape(-1, 2), triangles(depth, camera), jpeg)
