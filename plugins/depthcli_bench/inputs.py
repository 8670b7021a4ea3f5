"""Rendered images, recordings, pairs and clips, on which nothing was trained or tuned."""

import shutil
from fractions import Fraction
from pathlib import Path

import numpy as np

from depthcli.data.opening import open_dataset
from depthcli.geometry.arrays import Array, Size
from depthcli.geometry.resize import resize_image
from depthcli.io.images import encode_image
from depthcli.io.maps import write_png16
from depthcli.io.video_writer import VideoWriter

DISTINCT_ROOMS, SEED = 16, 1
LONGEST_RENDERED = 1296


def _renderable(size: Size) -> Size:
    shrink = max(1, max(size) / LONGEST_RENDERED)
    return round(size[0] / shrink), round(size[1] / shrink)


def _grainy(image: Array, size: Size) -> Array:
    """At the size, with a sensor's noise, without which files would be unrealistically small."""
    noise = np.random.default_rng(0).integers(-3, 4, (size[1], size[0], 1), np.int16)
    noisy: Array = (resize_image(image, size) + noise).clip(0, 255).astype(np.uint8)
    return noisy


def photo(size: Size) -> Array:
    frame = open_dataset("synthetic", rooms=1, room_seed=SEED, resolution=_renderable(size)).frames[0]
    return _grainy(frame.read_image(), size)


def write_photo(path: Path, size: Size) -> Path:
    path.write_bytes(encode_image(photo(size), "jpeg", quality=92))
    return path


def pair(size: Size) -> tuple[Array, Array]:
    frame = open_dataset("synthetic", task="stereo", room_seed=SEED, resolution=_renderable(size), clutter=0).frames[0]
    right = frame.read_right()
    assert right is not None
    return resize_image(frame.read_image(), size), resize_image(right, size)


def write_clip(path: Path, count: int, size: Size) -> Path:
    """A slow pan across a room."""
    wide = photo((size[0] + count, size[1]))
    with VideoWriter(path, Fraction(30)) as writer:
        for index in range(count):
            writer.write(index / 30, np.ascontiguousarray(wide[:, index : index + size[0]]))
    return path


def write_recording(folder: Path, count: int, size: Size = (640, 480)) -> Path:
    """Rendered rooms for the `folder` dataset: JPEG colour, and 640×480 depth with a sensor's noise."""
    rooms = min(count, DISTINCT_ROOMS)
    images, depths = (open_dataset("synthetic", rooms=rooms, resolution=s).frames for s in (size, (640, 480)))
    noise = np.random.default_rng(0)
    for part in ("images", "depth"):
        (folder / part).mkdir(parents=True)
    for index in range(count):
        image, depth = folder / "images" / f"{index}.jpg", folder / "depth" / f"{index}.png"
        if index < rooms:
            image.write_bytes(encode_image(images[index].read_image(), "jpeg", quality=92))
            write_png16(depth, depths[index].read_target() + noise.normal(0, 0.002, (480, 640)), 1000)
        else:
            for copy in (image, depth):
                shutil.copy(copy.with_stem(str(index % rooms)), copy)
    (folder / "dataset.toml").write_text("scale = 1000\nfov = 63.3\n")
    return folder
