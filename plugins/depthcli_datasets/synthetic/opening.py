"""One image or pair of each rendered scene."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from PIL import Image

from depthcli import (
    IMAGE_SUFFIXES,
    Array,
    Camera,
    Dataset,
    DepthcliError,
    Frame,
    Protocol,
    open_dataset,
    read_image,
    walk,
)
from depthcli_datasets.synthetic.render import Pose, Rendering, render
from depthcli_datasets.synthetic.rooms import furnish, turn

FOV = 63.3
BASELINES = (0.06, 0.25)
PHOTOS_TO_A_SCENE, PHOTO_SIDE = 3, 1024
BACKDROP_SHARE = 0.45
Seed = tuple[int, int, int]
Sight = Callable[[bool], tuple[Array, Array]]
"""An image and its disparity: the right camera's if given True."""


def _baseline(seed: Seed) -> float:
    return float(np.random.default_rng([*seed, 1]).uniform(*BASELINES))


@lru_cache(maxsize=16)  # a frame's image, depth and normals are asked for one after another
def _render(seed: Seed, camera: Camera, right: bool) -> Rendering:
    random = np.random.default_rng(seed)
    room = furnish(random)
    position = room.size * random.uniform((-0.22, 0, -0.22), (0.22, 0, 0.22)) + (0, random.uniform(1.15, 1.7), 0)
    # Looking past the middle of the room keeps the image from being one bare wall.
    yaw = math.atan2(-position[0], -position[2]) + random.uniform(-0.6, 0.6)
    pitch, roll = random.uniform(0.05, 0.35), random.normal(0, 0.02)
    forward = np.array([0, -math.sin(pitch), math.cos(pitch)])
    level_right, level_down = np.array([-1, 0, 0]), np.array([0, -math.cos(pitch), -math.sin(pitch)])
    across = math.cos(roll) * level_right + math.sin(roll) * level_down
    axes = turn(yaw) @ np.stack([across, np.cross(forward, across), forward], axis=1)
    pose = Pose((position + (_baseline(seed) if right else 0) * axes[:, 0]).astype(np.float32), axes.astype(np.float32))
    return render(room, pose, camera, np.random.default_rng([*seed, 2, right]))


def _room_part(name: str, seed: Seed, camera: Camera) -> Array:
    part: Array = getattr(_render(seed, camera, False), name)
    return part


def _room_sight(seed: Seed, camera: Camera, right: bool) -> tuple[Array, Array]:
    rendering = _render(seed, camera, right)
    return rendering.image, camera.fx * _baseline(seed) / rendering.depth


@dataclass(frozen=True, eq=False)
class Clutter:
    share: float
    textures: Sequence[Path]
    backdrops: Sequence[Frame]
    gloss: float


@lru_cache(maxsize=16)
def _clutter(
    seed: Seed, size: tuple[int, int], paths: tuple[Path, ...], clutter: Clutter, backdrop: int | None
) -> tuple[tuple[Array, Array], ...]:
    from depthcli_datasets.synthetic.backdrops import read_backdrop
    from depthcli_datasets.synthetic.clutter import render_clutter  # only this needs torch

    photos = [Image.fromarray(read_image(path)) for path in paths]
    for photo in photos:
        photo.thumbnail((PHOTO_SIDE, PHOTO_SIDE))
    scenery = None if backdrop is None else read_backdrop(clutter.backdrops[backdrop])
    return render_clutter(np.random.default_rng(seed), size, photos, scenery, clutter.gloss)


def _visible(sight: Sight) -> Array:
    left, right = sight(False)[1], sight(True)[1]
    columns = np.rint(np.arange(left.shape[1]) - left).astype(np.intp)
    visible: Array = (columns >= 0) & (np.abs(np.take_along_axis(right, columns.clip(min=0), axis=1) - left) < 1)
    return visible


def _pair(name: str, split: str, camera: Camera, sight: Sight, files: tuple[Path, ...] = ()) -> Frame:
    return Frame(
        name, name, lambda: sight(False)[0], lambda: sight(False)[1], camera=camera, split=split, files=files,
        right=lambda: sight(True)[0], right_target=lambda: sight(True)[1], visible=partial(_visible, sight),
    )  # fmt: skip


def _frame(split: str, seed: Seed, camera: Camera, clutter: Clutter | None) -> Frame:
    """`clutter` is None for single images."""
    name = f"{split}/room_{seed[2]:05d}"
    if clutter is None:
        image, depth, normals = (partial(_room_part, part, seed, camera) for part in ("image", "depth", "normals"))
        return Frame(name, name, image, depth, camera=camera, split=split, normals=normals)
    random = np.random.default_rng([*seed, 3])
    if random.random() >= clutter.share:
        return _pair(name, split, camera, partial(_room_sight, seed, camera))
    photos, backdrops = clutter.textures, clutter.backdrops
    paths = tuple(photos[at] for at in random.integers(len(photos), size=PHOTOS_TO_A_SCENE)) if photos else ()
    backdrop = int(random.integers(len(backdrops))) if backdrops and random.random() < BACKDROP_SHARE else None
    views = partial(_clutter, seed, camera.size, paths, clutter, backdrop)
    files = paths if backdrop is None else (*paths, *backdrops[backdrop].paths())
    return _pair(name, split, camera, lambda right: views()[1 if right else 0], files)


def _find_photos(folder: Path) -> list[Path]:
    files = (inner / name for inner, _, names in walk(folder) for name in names)
    if photos := [path for path in files if path.suffix.lower() in IMAGE_SUFFIXES]:
        return photos
    raise DepthcliError(f"{folder}: found no photos to use as textures")


def open_synthetic(
    root: None,
    rooms: int,
    resolution: tuple[int, int],
    room_seed: int,
    clutter: float,
    textures: str | None,
    task: str | None,
    backdrops: str | None,
    gloss: float,
) -> Dataset:
    camera = Camera.from_long_fov(FOV, resolution)
    photos = _find_photos(Path(textures).expanduser()) if textures else []
    scenery = open_dataset("folder", Path(backdrops).expanduser()).frames if backdrops else []
    pairs = Clutter(clutter, photos, scenery, gloss) if task == "stereo" else None
    counts = {"train": rooms, "val": max(1, rooms // 8), "test": max(1, rooms // 8)}
    frames = [
        _frame(split, (room_seed, number, index), camera, pairs)
        for number, (split, count) in enumerate(counts.items())
        for index in range(count)
    ]
    return Dataset(frames, Protocol("whole frame"))
