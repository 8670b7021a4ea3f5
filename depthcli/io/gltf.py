"""Writes one mesh as binary glTF 2.0."""

import itertools
import json
import struct
from pathlib import Path
from typing import Any

import numpy as np

from depthcli.geometry.arrays import Array

FLOAT, UNSIGNED_INT = 5126, 5125
VERTEX_DATA, INDEX_DATA = 34962, 34963


def write_mesh(path: Path, points: Array, uv: Array, faces: Array, jpeg: bytes) -> None:
    """(N, 3) points, their (N, 2) places in the image from its top left, and (M, 3) indices."""
    looks = {
        "materials": [{"pbrMetallicRoughness": {"baseColorTexture": {"index": 0}, "metallicFactor": 0}}],
        "textures": [{"source": 0}],
        "images": [{"bufferView": 3, "mimeType": "image/jpeg"}],
    }
    _write(path, points, "TEXCOORD_0", uv, faces, looks, jpeg + bytes(-len(jpeg) % 4))


def write_coloured_mesh(path: Path, points: Array, colours: Array, faces: Array) -> None:
    """The colours are sRGB bytes. glTF's are linear."""
    levels = np.arange(256) / 255
    linear = np.where(levels > 0.04045, ((levels + 0.055) / 1.055) ** 2.4, levels / 12.92)
    if not len(points):
        points, colours = np.zeros((1, 3)), np.zeros((1, 3), np.uint8)
    _write(
        path,
        points,
        "COLOR_0",
        linear[colours],
        faces,
        {"materials": [{"pbrMetallicRoughness": {"metallicFactor": 0}}]},
    )


def _write(
    path: Path, points: Array, name: str, values: Array, faces: Array, looks: dict[str, Any], *more: bytes
) -> None:
    points, values = (np.ascontiguousarray(one, "<f4") for one in (points, values))
    faces = np.ascontiguousarray(faces if len(faces) else [(0, 0, 0)], "<u4")  # the format has no empty arrays
    parts: list[bytes | memoryview] = [*(one.data.cast("B") for one in (points, values, faces)), *more]
    *starts, length = itertools.accumulate(map(len, parts), initial=0)
    views = [{"buffer": 0, "byteOffset": at, "byteLength": len(part)} for at, part in zip(starts, parts, strict=True)]
    for view, target in zip(views, (VERTEX_DATA, VERTEX_DATA, INDEX_DATA), strict=False):
        view["target"] = target
    bounds = {"min": [float(axis.min()) for axis in points.T], "max": [float(axis.max()) for axis in points.T]}
    scene = {
        "asset": {"version": "2.0", "generator": "depthcli"},
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0, name: 1}, "indices": 2, "material": 0}]}],
        **looks,
        "accessors": [
            {"bufferView": 0, "componentType": FLOAT, "type": "VEC3", "count": len(points), **bounds},
            {"bufferView": 1, "componentType": FLOAT, "type": f"VEC{values.shape[1]}", "count": len(values)},
            {"bufferView": 2, "componentType": UNSIGNED_INT, "type": "SCALAR", "count": faces.size},
        ],
        "bufferViews": views,
        "buffers": [{"byteLength": length}],
    }
    text = json.dumps(scene).encode()
    text += b" " * (-len(text) % 4)
    with path.open("wb") as file:
        file.write(struct.pack("<4s3I4s", b"glTF", 2, 28 + len(text) + length, len(text), b"JSON") + text)
        file.writelines([struct.pack("<I4s", length, b"BIN"), *parts])
