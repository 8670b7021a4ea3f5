"""Tiny ScanNet: flat train/ and val/ folders of color_*, depth_* and normal_* files."""

import itertools
import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np

from depthcli import Array, Camera, Frame, estimate_normals, read_image, read_map
from depthcli_datasets.pairing import keyed, name_below, paired

CAMERA = Camera(288.935, 290.129, 159.938, 119.938, 320, 240)
COMPARED_FRAMES = 8
LEAST_AGREEMENT = 0.7


def tiny_frames(root: Path, folder: Path, names: list[str], problems: list[str]) -> list[Frame]:
    images, depths, normals = (
        keyed(folder, rf"{role}_(.+)\.(?:png|jpe?g)", names) for role in ("color", "depth", "normal")
    )
    if not images:
        return []
    normal_of = {image: normals[key] for key, image in images.items() if key in normals}
    pairs = list(paired(problems, colour=images, depth=depths))
    compared = [(depth, normal_of[image]) for image, depth in pairs if image in normal_of]
    axes = cache(partial(_find_axes, compared[:: max(1, len(compared) // COMPARED_FRAMES)]))
    frames = []
    for image, depth in pairs:
        room = re.search(r"scene\d{4}", image.name)
        stored = normal_of.get(image)
        frames.append(
            Frame(
                name_below(root, image), room[0] if room else folder.name, image, depth, 1000, CAMERA,
                split=folder.name if folder.name in ("train", "val", "test") else None,
                normals=partial(_read_normals, stored, depth, axes) if stored else None,
                files=(stored,) if stored else (),
            )
        )  # fmt: skip
    return frames


def _decode(path: Path) -> Array:
    normals = read_image(path) * np.float32(2 / 255) - 1
    length = np.linalg.norm(normals, axis=-1, keepdims=True)
    decoded: Array = normals * (np.abs(length - 1) < 0.2) / np.maximum(length, 0.5)
    return decoded


def _find_axes(compared: list[tuple[Path, Path]]) -> Array | None:
    """The files' axes are undocumented: take the order and signs that agree best with the depth."""
    agreement, count = np.zeros((3, 3)), 0
    for depth, normals in compared:
        ours, theirs = estimate_normals(read_map(depth, 1000), CAMERA), _decode(normals)
        if ours.shape == theirs.shape:
            agreement += ours.reshape(-1, 3).T @ theirs.reshape(-1, 3)
            count += int((ours.any(axis=-1) & theirs.any(axis=-1)).sum())
    choices = [
        np.eye(3, dtype=np.float32)[list(order)] * np.array(signs, np.float32)
        for order in itertools.permutations(range(3))
        for signs in itertools.product((1, -1), repeat=3)
    ]
    best: Array = max(choices, key=lambda axes: float((axes * agreement).sum()))
    return best if count and (best * agreement).sum() > LEAST_AGREEMENT * count else None


def _read_normals(path: Path, depth: Path, find_axes: Callable[[], Array | None]) -> Array:
    axes = find_axes()
    # Normals that agree with the depth in no order are in some other frame, such as the world's.
    return estimate_normals(read_map(depth, 1000), CAMERA) if axes is None else _decode(path) @ axes.T
