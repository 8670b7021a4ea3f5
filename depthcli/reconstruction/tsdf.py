"""Fuses depth maps in a truncated signed distance field (Curless and Levoy, 1996), kept only near surfaces."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np
import torch
from skimage.measure import marching_cubes
from torch import Tensor

from depthcli.geometry.arrays import Array
from depthcli.geometry.camera import Camera
from depthcli.io.shapes import Mesh
from depthcli.threads import in_threads

BLOCK, CHUNK = 4, 12
"""Voxels along a block, and blocks along what is meshed at once."""
TRUNCATION = 5
"""In voxels."""
MOST_BLOCKS = 300_000
"""Past this the voxels grow, which keeps the field under 400 MB."""
KEY_RANGE = 2**20
NO_MESH = Mesh(np.empty((0, 3)), np.empty((0, 3), np.uint8), np.empty((0, 3), np.int64))


class DepthView(NamedTuple):
    depth: Array
    weight: Array
    """Zero for what is to be left out."""
    colours: Array
    camera: Camera
    pose: Array
    """World to camera."""


def _keys(blocks: Array) -> Array:
    x, y, z = np.moveaxis(blocks.astype(np.int64) + KEY_RANGE // 2, -1, 0)
    keys: Array = (x * KEY_RANGE + y) * KEY_RANGE + z
    return keys


def _blocks(keys: Array) -> Array:
    return np.stack([keys // KEY_RANGE**2, keys // KEY_RANGE % KEY_RANGE, keys % KEY_RANGE], -1) - KEY_RANGE // 2


def _distinct(keys: Array) -> Array:
    """Sorted. `np.unique` hashes, which takes many times as long."""
    keys = np.sort(keys, axis=None)
    return keys[np.diff(keys, prepend=-1) > 0]


def _touched(view: DepthView, voxel: float) -> Array:
    """The keys of the blocks near the surfaces that it sees."""
    kept, to_world = view.weight[::3, ::3] > 0, np.linalg.inv(view.pose)[:3] / (BLOCK * voxel)
    rays = to_world[:, :3] @ view.camera.subsampled(3).back_project(np.ones(kept.shape, np.float32))[kept].T
    reaches = view.depth[::3, ::3][kept] + voxel * np.array([[-0.7], [0], [0.7]]) * TRUNCATION
    return _distinct(_keys(np.floor(reaches[:, None] * rays + to_world[:, 3:]).mT))


class Update(NamedTuple):
    blocks: Tensor
    sums: Tensor


class Field:
    def __init__(self, view: Callable[[int], DepthView], frames: Sequence[int], voxel: float) -> None:
        """Finds the blocks that the frames need. `voxel` is the finest side that is wanted."""
        while (keys := self._allocate(view, frames, voxel)) is None:
            voxel *= 1.4
        self.keys, self.voxel = keys, voxel
        self.sums = torch.zeros(len(keys), 5, BLOCK**3)
        """The weight, and weighted distance and colour."""

    @staticmethod
    def _allocate(view: Callable[[int], DepthView], frames: Sequence[int], voxel: float) -> Array | None:
        keys = np.empty(0, np.int64)
        for touched in in_threads(lambda frame: _touched(view(frame), voxel), frames):
            if len(keys := _distinct(np.append(keys, touched))) > MOST_BLOCKS:
                return None
        return keys

    def measure(self, view: DepthView) -> Update:
        """What the view adds to the field."""
        keys, projection = _touched(view, self.voxel), view.camera.matrix @ view.pose[:3]
        within = projection[:, :3] @ (np.indices((BLOCK,) * 3).reshape(3, -1) + 0.5) * self.voxel
        corners = projection[:, :3] @ _blocks(keys).T * (BLOCK * self.voxel) + projection[:, 3:]
        x, y, z = corners.astype(np.float32)[..., None] + within.astype(np.float32)[:, None]
        sums = np.empty((len(keys), 5, BLOCK**3), np.float32)
        if len(keys):
            ahead = np.maximum(z, 1e-9)
            column, row = x / ahead, y / ahead
            weight, depth, colours = (
                cv2.remap(values, column, row, cv2.INTER_NEAREST) for values in (view.weight, view.depth, view.colours)
            )
            distance = (depth - z) / (TRUNCATION * self.voxel)
            sums[:, 0], sums[:, 1], sums[:, 2:] = 1, np.minimum(distance, 1), colours.mT
            sums *= (weight * (1.5 + 1.5 * distance).clip(0, 1) * (z > 0))[:, None]
        return Update(torch.from_numpy(np.searchsorted(self.keys, keys)), torch.from_numpy(sums))

    def integrate(self, update: Update) -> None:
        self.sums.index_add_(0, *update)

    def mesh(self, least_weight: float) -> Mesh:
        """By marching cubes. Chunks overlap by a voxel, and their seams are welded."""
        parts, count = [NO_MESH], 0
        for part in in_threads(lambda chunk: self._surface(*chunk, least_weight), self._chunks()):
            parts.append(part._replace(faces=part.faces + count))
            count += len(part.points)
        whole = Mesh(*map(np.concatenate, zip(*parts, strict=True))).welded()
        return whole._replace(points=(whole.points + 0.5) * self.voxel)

    def _chunks(self) -> Iterator[tuple[Array, Array]]:
        """The first block of each, and the indices of those in it."""
        blocks, members = _blocks(self.keys), defaultdict(list)
        for offset in product((0, 1), repeat=3):  # a chunk's first layer of blocks is the last of the one before
            at = np.flatnonzero(((blocks % CHUNK == 0) | np.equal(offset, 0)).all(1))
            chunks = _keys(blocks[at] // CHUNK - offset)
            keys, starts = np.unique(np.sort(chunks), return_index=True)
            for key, some in zip(keys.tolist(), np.split(at[chunks.argsort()], starts[1:]), strict=False):
                members[key].append(some)
        return ((_blocks(np.array(key)) * CHUNK, np.concatenate(parts)) for key, parts in members.items())

    def _surface(self, first: Array, members: Array, least_weight: float) -> Mesh:
        sums, places = self.sums.numpy()[members], _blocks(self.keys[members]) - first
        low = places.min(0)

        def as_box(values: Array, between: int = 0) -> Array:
            """Around the blocks."""
            (x, y, z), sides = (places - low).T, places.max(0) - low + 1
            box = np.full([count for side in sides for count in (side, BLOCK)], between, values.dtype)
            box[x, :, y, :, z] = values.reshape(-1, BLOCK, BLOCK, BLOCK)
            return box.reshape(sides * BLOCK)[*map(slice, (CHUNK - low) * BLOCK + 1)]

        is_seen = sums[:, 0] >= least_weight
        distance = as_box(np.where(is_seen, sums[:, 1] / np.maximum(sums[:, 0], 1e-9), 1), between=1)
        if min(distance.shape) < 2 or not distance.min() < 0 < distance.max():
            return NO_MESH
        seen = as_box(is_seen)
        points, faces, _, _ = marching_cubes(distance, 0, allow_degenerate=True)
        ends = [tuple(end.astype(np.intp).T) for end in (np.floor(points), np.ceil(points))]
        faces = faces[(seen[ends[0]] & seen[ends[1]])[faces].all(1)]
        voxels = as_box(np.arange(is_seen.size, dtype=np.int32))
        both = np.add(*(sums[voxels[end] // BLOCK**3, :, voxels[end] % BLOCK**3] for end in ends))
        colours = (both[:, 2:] / np.maximum(both[:, :1], 1e-9) + 0.5).clip(0, 255).astype(np.uint8)
        return Mesh(points + (first + low) * BLOCK, colours, faces.astype(np.int64))
