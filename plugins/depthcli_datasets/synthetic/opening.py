"""One image or pair of each rendered scene."""

from collections.abc import Callable, Iterator, Sequence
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
    UsageError,
    open_dataset,
    read_image,
    walk,
)
from depthcli_datasets.synthetic.cameras import standing, walking
from depthcli_datasets.synthetic.render import Pose, Rendering, render
from depthcli_datasets.synthetic.rooms import furnish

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
def _render(seed: Seed, camera: Camera, right: bool, step: int | None = None) -> Rendering:
    random = np.random.default_rng(seed)
    room = furnish(random)
    position, axes = standing(room, random) if step is None else walking(room, step)
    pose = Pose((position + (_baseline(seed) if right else 0) * axes[:, 0]).astype(np.float32), axes.astype(np.float32))
    return render(room, pose, camera, np.random.default_rng([*seed, 2, right if step is None else step]))


def _room_part(name: str, seed: Seed, camera: Camera, step: int | None = None) -> Array:
    part: Array = getattr(_render(seed, camera, False, step), name)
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
    detail: float
    supersampled: float


@lru_cache(maxsize=16)
def _clutter(
    seed: Seed, size: tuple[int, int], paths: tuple[Path, ...], clutter: Clutter, backdrop: int | None, factor: int
) -> tuple[tuple[Array, Array], ...]:
    from depthcli_datasets.synthetic.backdrops import read_backdrop
    from depthcli_datasets.synthetic.clutter import render_clutter, shrunk  # only this needs torch

    photos = [Image.fromarray(read_image(path)) for path in paths]
    for photo in photos:
        photo.thumbnail((PHOTO_SIDE, PHOTO_SIDE))
    scenery = None if backdrop is None else read_backdrop(clutter.backdrops[backdrop])
    drawn = size[0] * factor, size[1] * factor
    views = render_clutter(np.random.default_rng(seed), drawn, photos, scenery, clutter.gloss, clutter.detail)
    return views if factor == 1 else tuple(shrunk(view, factor) for view in views)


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
    views = partial(_clutter, seed, camera.size, paths, clutter, backdrop, 1 + (random.random() < clutter.supersampled))
    files = paths if backdrop is None else (*paths, *backdrops[backdrop].paths())
    return _pair(name, split, camera, lambda right: views()[1 if right else 0], files)


def _walk(split: str, seed: Seed, camera: Camera, length: int) -> Iterator[Frame]:
    name, room = f"{split}/room_{seed[2]:05d}", furnish(np.random.default_rng(seed))
    for step in range(length):
        pose = np.eye(4)
        pose[:3, 3], pose[:3, :3] = walking(room, step)
        image, depth, normals = (
            partial(_room_part, part, seed, camera, step) for part in ("image", "depth", "normals")
        )
        yield Frame(f"{name}/{step:06d}", name, image, depth, camera=camera, split=split, normals=normals, pose=pose)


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
    detail: float,
    supersampled: float,
    walk: int,
) -> Dataset:
    camera = Camera.from_long_fov(FOV, resolution)
    photos = _find_photos(Path(textures).expanduser()) if textures else []
    scenery = open_dataset("folder", Path(backdrops).expanduser()).frames if backdrops else []
    pairs = Clutter(clutter, photos, scenery, gloss, detail, supersampled) if task == "stereo" else None
    counts = {"train": rooms, "val": max(1, rooms // 8), "test": max(1, rooms // 8)}
    seeds = [(split, (room_seed, at, index)) for at, split in enumerate(counts) for index in range(counts[split])]
    if walk and pairs:
        raise UsageError("A walk has single images, not pairs.")
    if walk:
        frames = [frame for split, seed in seeds for frame in _walk(split, seed, camera, walk)]
    else:
        frames = [_frame(split, seed, camera, pairs) for split, seed in seeds]
    return Dataset(frames, Protocol("whole frame"))
