"""Depth as 3-D files: a coloured point cloud and a textured mesh."""

import math
from pathlib import Path

import numpy as np
from PIL import Image

from depthcli.geometry.arrays import Array, is_known, size_of
from depthcli.geometry.camera import Camera
from depthcli.geometry.normals import EDGE_SLOPE
from depthcli.io.images import encode_image, open_image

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
    here, right, below, across = index[:-1, :-1], index[:-1, 1:], index[1:, :-1], index[1:, 1:]
    corners = np.stack([np.stack([here, below, right]), np.stack([right, below, across])], axis=1).reshape(3, -1)
    depths = depth.ravel()[corners]
    nearest, farthest = depths.min(axis=0), depths.max(axis=0)
    faces: Array = corners[:, (nearest > 0) & (farthest <= nearest * (1 + EDGE_SLOPE / camera.fx))].T
    return faces


def write_glb(path: Path, depth: Array, image: Array, camera: Camera) -> None:
    """A mesh in glTF's axes (y up, looking along -z), with the picture as its texture."""
    import trimesh

    step = math.ceil(math.sqrt(depth.size / MESH_VERTICES))
    width, height = size_of(depth)
    depth, camera = depth[::step, ::step], camera.subsampled(step)
    faces = triangles(depth, camera)
    u, v = np.meshgrid((np.arange(0, width, step) + 0.5) / width, 1 - (np.arange(0, height, step) + 0.5) / height)

    texture = Image.fromarray(image)
    texture.thumbnail((TEXTURE_SIDE, TEXTURE_SIDE))
    # trimesh keeps a JPEG as one, and would store anything else as a much larger PNG.
    with open_image(encode_image(np.asarray(texture), "jpeg", quality=92), path) as jpeg:
        material = trimesh.visual.material.PBRMaterial(baseColorTexture=jpeg, metallicFactor=0, roughnessFactor=1)
        visual = trimesh.visual.TextureVisuals(uv=np.stack([u, v], axis=-1).reshape(-1, 2), material=material)
        vertices = camera.back_project(depth).reshape(-1, 3) * (1, -1, -1)
        data = trimesh.exchange.gltf.export_glb(trimesh.Trimesh(vertices, faces, visual=visual, process=False).scene())
    path.write_bytes(data)
