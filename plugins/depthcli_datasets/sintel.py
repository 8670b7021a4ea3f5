"""MPI Sintel (Butler, Wulff, Stanley and Black, 2012)."""

import struct
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np

from depthcli import Array, Camera, Dataset, Frame, Protocol, read_image, read_pixels, read_size, reading, walk
from depthcli_datasets.pairing import Files, keyed, name_below, paired

TAG = b"PIEH"
SKY = 1000
"""Metres. The sky is stored as a huge distance, which differs from scene to scene."""
DEPTH_PROTOCOL = Protocol("whole frame, without the sky", farthest=70)
STEREO_PROTOCOL = Protocol("out-of-frame pixels left out")
SIZE = (1024, 436)


def open_sintel(root: Path, task: str | None, rendering: str) -> Dataset:
    # The downloads may be unpacked apart, so files are gathered by the name of their grandparent.
    parts: dict[str, Files] = defaultdict(dict)
    for folder, _, names in walk(root):
        if folder.parent.parent.name != "test":  # which has no ground truth
            frames = keyed(folder, r"(frame_\d+)\.(?:png|dpt|cam)", names)
            parts[folder.parent.name] |= {f"{folder.name}/{key}": path for key, path in frames.items()}
    problems: list[str] = []
    if task == "stereo" or (task is None and parts["disparities"]):
        return Dataset(_stereo(root, parts, rendering, problems), STEREO_PROTOCOL, problems)
    return Dataset(_depth(root, parts, rendering, problems), DEPTH_PROTOCOL, problems)


def _key(path: Path) -> str:
    return f"{path.parent.name}/{path.stem}"


def _place(image: Path) -> str:
    """ambush_2 and ambush_4 are shots of one set."""
    return image.parent.name.rpartition("_")[0] or image.parent.name


def _depth(root: Path, parts: dict[str, Files], rendering: str, problems: list[str]) -> list[Frame]:
    frames = []
    for image, depth in paired(problems, photo=parts[rendering] or parts[f"{rendering}_left"], depth=parts["depth"]):
        file = parts["camdata_left"].get(_key(image))
        camera = partial(_camera_of, file, image) if file else None
        files = (depth, file) if file else (depth,)
        frames.append(
            Frame(name_below(root, image), _place(image), image, partial(read_dpt, depth), camera=camera, files=files)
        )
    return frames


def _stereo(root: Path, parts: dict[str, Files], rendering: str, problems: list[str]) -> list[Frame]:
    views = {side: parts[f"{rendering}_{side}"] for side in ("left", "right")}
    frames = []
    for left, right, disparity in paired(problems, **views, disparity=parts["disparities"]):
        occluded, outside = (parts[name].get(_key(left)) for name in ("occlusions", "outofframe"))
        frames.append(
            Frame(
                name_below(root, left), _place(left), left, partial(read_disparity, disparity, outside), right=right,
                visible=partial(_is_clear, occluded) if occluded else None,
                files=tuple(filter(None, (disparity, outside))),
            )
        )  # fmt: skip
    return frames


def _is_clear(mask: Path) -> Array:
    clear: Array = np.atleast_3d(read_pixels(mask))[..., 0] == 0
    return clear


def read_disparity(path: Path, outside: Path | None = None) -> Array:
    disparity: Array = read_image(path) @ np.array([4, 2**-6, 2**-14], np.float32)
    with reading(outside or path, "a mask of the disparity"):
        return disparity * _is_clear(outside) if outside else disparity


def read_dpt(path: Path) -> Array:
    with reading(path, "Sintel depth"), path.open("rb") as file:
        header = file.read(12)
        if len(header) < 12 or not header.startswith(TAG):
            raise ValueError("it has no PIEH header")
        width, height = struct.unpack("<2i", header[4:])
        if min(width, height) < 1 or path.stat().st_size != 12 + 4 * width * height:
            raise ValueError(f"its length is not that of the {width}×{height} values that its header promises")
        depth = np.fromfile(file, "<f4").reshape(height, width)
    return np.where(depth < SKY, depth, 0)


def read_cam(path: Path, size: tuple[int, int] = SIZE) -> Camera:
    with reading(path, "a Sintel camera"), path.open("rb") as file:
        data = file.read(173)
        if len(data) != 172 or not data.startswith(TAG):
            raise ValueError("it is not 172 bytes that start with PIEH")
        k = struct.unpack_from("<9d", data, 4)
        if not (np.isfinite(k).all() and min(k[0], k[4]) > 0):
            raise ValueError("it has no focal length")
    return Camera(k[0], k[4], k[2], k[5], *size)


def _camera_of(path: Path, image: Path) -> Camera:
    return read_cam(path, read_size(image))
