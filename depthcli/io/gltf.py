"""Writes one textured mesh as binary glTF 2.0."""

import itertools
import json
import struct
from pathlib import Path

import numpy as np

from depthcli.geometry.arrays import Array

FLOAT, UNSIGNED_INT = 5126, 5125
VERTEX_DATA, INDEX_DATA = 34962, 34963


def write_mesh(path: Path, points: Array, uv: Array, faces: Array, jpeg: bytes) -> None:
    """(N, 3) points, their (N, 2) places in the image from its top left, and (M, 3) indices."""
    points, uv = (np.ascontiguousarray(values, "<f4") for values in (points, uv))
    faces = np.ascontiguousarray(faces if len(faces) else [(0, 0, 0)], "<u4")  # the format has no empty arrays
    parts: list[bytes | memoryview] = [
        *(values.data.cast("B") for values in (points, uv, faces)),
        jpeg + bytes(-len(jpeg) % 4),
    ]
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
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0, "TEXCOORD_0": 1}, "indices": 2, "material": 0}]}],
        "materials": [{"pbrMetallicRoughness": {"baseColorTexture": {"index": 0}, "metallicFactor": 0}}],
        "textures": [{"source": 0}],
        "images": [{"bufferView": 3, "mimeType": "image/jpeg"}],
        "accessors": [
            {"bufferView": 0, "componentType": FLOAT, "type": "VEC3", "count": len(points), **bounds},
            {"bufferView": 1, "componentType": FLOAT, "type": "VEC2", "count": len(uv)},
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
