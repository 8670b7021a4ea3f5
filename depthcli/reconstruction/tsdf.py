"""Fuses depth maps in a truncated signed distance field (Curless and Levoy, 1996), kept only near surfaces."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from skimage.measure import marching_cubes

from depthcli.geometry.arrays import Array
from depthcli.geometry.camera import Camera
from depthcli.io.shapes import Mesh

BLOCK, CHUNK = 4, 12
"""Voxels along a block, and blocks along what is meshed at once."""
TRUNCATION = 5
"""In voxels."""
MOST_BLOCKS = 300_000
"""Past this the voxels grow, which keeps the field under 400 MB."""
KEY_RANGE = 2**20
BLOCKS_AT_ONCE = 2048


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


def _touched(view: DepthView, voxel: float) -> Array:
    """The keys of the blocks near the surfaces that it sees."""
    kept, to_world = view.weight[::3, ::3] > 0, np.linalg.inv(view.pose)
    rays = view.camera.subsampled(3).back_project(np.ones(kept.shape, np.float32))[kept] @ to_world[:3, :3].T
    reaches = view.depth[::3, ::3][kept] + voxel * np.array([[-0.7], [0], [0.7]]) * TRUNCATION
    return np.unique(_keys(np.floor((reaches[..., None] * rays + to_world[:3, 3]) / (BLOCK * voxel))))


class Field:
    def __init__(self, views: Callable[[], Iterable[DepthView]], voxel: float) -> None:
        """Finds the blocks that the views need. `voxel` is the finest side that is wanted."""
        while (keys := self._allocate(views(), voxel)) is None:
            voxel *= 1.4
        self.keys, self.voxel = keys, voxel
        self.sums = torch.zeros(len(keys), BLOCK**3, 5)
        """The weight, and weighted distance and colour."""

    @staticmethod
    def _allocate(views: Iterable[DepthView], voxel: float) -> Array | None:
        keys = np.empty(0, np.int64)
        for view in views:
            if len(keys := np.union1d(keys, _touched(view, voxel))) > MOST_BLOCKS:
                return None
        return keys

    def integrate(self, view: DepthView) -> None:
        camera, (height, width) = view.camera, view.depth.shape
        pixels = torch.from_numpy(np.dstack([view.weight, view.depth, view.colours]).reshape(-1, 5).astype(np.float32))
        projection = camera.matrix @ view.pose[:3]
        within = torch.from_numpy(
            projection[:, :3] @ (np.indices((BLOCK,) * 3).reshape(3, -1) + 0.5) * self.voxel
        ).float()
        keys = _touched(view, self.voxel)
        for part in np.array_split(keys, 1 + len(keys) // BLOCKS_AT_ONCE):
            corners = projection[:, :3] @ _blocks(part).T * (BLOCK * self.voxel) + projection[:, 3:]
            x, y, z = torch.from_numpy(corners).float()[..., None] + within[:, None]
            x, y = (x / z).round_(), (y / z).round_()
            column, row = x.clamp(0, width - 1), y.clamp(0, height - 1)
            found = pixels.index_select(0, (row * width + column).nan_to_num_().int().flatten()).view(*z.shape, 5)
            distance = (found[..., 1] - z) / (TRUNCATION * self.voxel)
            weight = found[..., 0] * (1.5 + 1.5 * distance).clamp_(0, 1) * ((column == x) & (row == y) & (z > 0))
            found[..., 0], found[..., 1] = 1, distance.clamp_(max=1)
            self.sums.index_add_(0, torch.from_numpy(np.searchsorted(self.keys, part)), found.mul_(weight[..., None]))

    def mesh(self, least_weight: float) -> Mesh:
        """By marching cubes. Chunks overlap by a voxel, and their seams are welded."""
        parts = [Mesh(np.empty((0, 3)), np.empty((0, 3), np.uint8), np.empty((0, 3), np.int64))]
        count = 0
        for corner, sums in self._chunks():
            is_seen = sums[..., 0] >= least_weight
            distance = np.where(is_seen, sums[..., 1] / np.maximum(sums[..., 0], 1e-9), np.float32(1))
            if not distance.min() < 0 < distance.max():
                continue
            points, faces, _, _ = marching_cubes(distance, 0, allow_degenerate=True)
            ends = [tuple(end.astype(np.intp).T) for end in (np.floor(points), np.ceil(points))]
            faces = faces[(is_seen[ends[0]] & is_seen[ends[1]])[faces].all(1)]
            both = sums[ends[0]] + sums[ends[1]]
            colours = (both[:, 2:] / np.maximum(both[:, :1], 1e-9) + 0.5).clip(0, 255).astype(np.uint8)
            parts.append(Mesh(points + corner, colours, faces.astype(np.int64) + count))
            count += len(points)
        whole = Mesh(*map(np.concatenate, zip(*parts, strict=True))).welded()
        return whole._replace(points=(whole.points + 0.5) * self.voxel)

    def _chunks(self) -> Iterator[tuple[Array, Array]]:
        """The first voxel of each, and its (n, n, n, 5) sums."""
        blocks, members = _blocks(self.keys), defaultdict(list)
        for offset in product((0, 1), repeat=3):  # a chunk's first layer of blocks is the last of the one before
            at = np.flatnonzero(((blocks % CHUNK == 0) | np.equal(offset, 0)).all(1))
            chunks = _keys(blocks[at] // CHUNK - offset)
            keys, starts = np.unique(np.sort(chunks), return_index=True)
            for key, some in zip(keys.tolist(), np.split(at[chunks.argsort()], starts[1:]), strict=False):
                members[key].append(some)
        side = CHUNK * BLOCK + 1
        for key, parts in members.items():
            at, first = np.concatenate(parts), _blocks(np.array(key)) * CHUNK
            dense = np.zeros((CHUNK + 1, BLOCK) * 3 + (5,), np.float32)
            x, y, z = (blocks[at] - first).T
            dense[x, :, y, :, z] = self.sums.numpy()[at].reshape(-1, BLOCK, BLOCK, BLOCK, 5)
            yield first * BLOCK, dense.reshape(((CHUNK + 1) * BLOCK,) * 3 + (5,))[:side, :side, :side]
