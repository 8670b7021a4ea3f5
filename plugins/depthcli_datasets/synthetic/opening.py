"""One picture of each rendered room."""

import math
from functools import lru_cache, partial

import numpy as np

from depthcli import Array, Camera, Dataset, Frame, Protocol
from depthcli_datasets.synthetic.render import Pose, Rendering, render
from depthcli_datasets.synthetic.rooms import furnish, turn

FOV = 63.3
BASELINES = (0.06, 0.25)
Seed = tuple[int, int, int]


def _baseline(seed: Seed) -> float:
    return float(np.random.default_rng([*seed, 1]).uniform(*BASELINES))


@lru_cache(maxsize=16)  # a frame's picture, depth and normals are asked for one after another
def _render(seed: Seed, camera: Camera, right: bool) -> Rendering:
    random = np.random.default_rng(seed)
    room = furnish(random)
    position = room.size * random.uniform((-0.22, 0, -0.22), (0.22, 0, 0.22)) + (0, random.uniform(1.15, 1.7), 0)
    # Looking past the middle of the room keeps the picture from being one bare wall.
    yaw = math.atan2(-position[0], -position[2]) + random.uniform(-0.6, 0.6)
    pitch, roll = random.uniform(0.05, 0.35), random.normal(0, 0.02)
    forward = np.array([0, -math.sin(pitch), math.cos(pitch)])
    level_right, level_down = np.array([-1, 0, 0]), np.array([0, -math.cos(pitch), -math.sin(pitch)])
    across = math.cos(roll) * level_right + math.sin(roll) * level_down
    axes = turn(yaw) @ np.stack([across, np.cross(forward, across), forward], axis=1)
    pose = Pose((position + right * _baseline(seed) * axes[:, 0]).astype(np.float32), axes.astype(np.float32))
    return render(room, pose, camera, np.random.default_rng([*seed, 2, right]))


def _part(name: str, seed: Seed, camera: Camera, right: bool = False) -> Array:
    part: Array = getattr(_render(seed, camera, right), name)
    return part


def _disparity(seed: Seed, camera: Camera, right: bool) -> Array:
    return camera.fx * _baseline(seed) / _part("depth", seed, camera, right)


def _visible(seed: Seed, camera: Camera) -> Array:
    left, right = _disparity(seed, camera, False), _disparity(seed, camera, True)
    columns = np.rint(np.arange(camera.width) - left).astype(np.intp)
    visible: Array = (columns >= 0) & (np.abs(np.take_along_axis(right, columns.clip(min=0), axis=1) - left) < 1)
    return visible


def _frame(split: str, seed: Seed, camera: Camera, stereo: bool) -> Frame:
    name, image = f"{split}/room_{seed[2]:05d}", partial(_part, "image", seed, camera)
    if not stereo:
        depth, normals = (partial(_part, part, seed, camera) for part in ("depth", "normals"))
        return Frame(name, name, image, depth, camera=camera, split=split, normals=normals)
    return Frame(
        name, name, image, partial(_disparity, seed, camera, False), camera=camera, split=split,
        right=partial(image, right=True),
        right_target=partial(_disparity, seed, camera, True),
        visible=partial(_visible, seed, camera),
    )  # fmt: skip


def open_synthetic(root: None, rooms: int, resolution: tuple[int, int], room_seed: int, task: str | None) -> Dataset:
    camera = Camera.from_long_fov(FOV, resolution)
    counts = {"train": rooms, "val": max(1, rooms // 8), "test": max(1, rooms // 8)}
    frames = [
        _frame(split, (room_seed, number, index), camera, task == "stereo")
        for number, (split, count) in enumerate(counts.items())
        for index in range(count)
    ]
    return Dataset(frames, Protocol("whole frame"))
