"""The batch for any step of a run.

It depends on the seed and the step alone, not on what ran before or on which device asks. That is
what lets a run resume exactly, and several devices share a batch.
"""

import tempfile
from collections.abc import Callable
from functools import lru_cache
from typing import IO

import numpy as np
import torch
from torch import Tensor

from depthcli.data.augment import augment_pairs, augment_pictures
from depthcli.data.store import FrameStore, has_room
from depthcli.geometry.arrays import Array
from depthcli.io.files import cache_folder
from depthcli.plugin.network import Truth, Views, to_pixels
from depthcli.plugin.recipe import Recipe

Batch = tuple[Views, Truth]
Pick = tuple[int, int]
"""A frame's index, and which of its augmented views."""


class Batches:
    def __init__(self, store: FrameStore, recipe: Recipe, seed: int, keep_shape: bool, device: torch.device) -> None:
        self.store, self.recipe, self.seed, self.keep_shape, self.device = (store, recipe, seed, keep_shape, device)
        self.steps_per_epoch = max(1, len(store) // recipe.batch_size)
        self._order = lru_cache(2)(self._shuffle)

    def _shuffle(self, lap: int) -> Array:
        return np.random.default_rng([self.seed, 0, lap]).permutation(len(self.store))

    def picks(self, step: int) -> list[Pick]:
        size, views = self.recipe.batch_size, self.recipe.views
        places = (divmod(at, len(self.store)) for at in range(step * size, (step + 1) * size))
        return [(int(self._order(lap)[at]), lap % views if views else lap) for lap, at in places]

    def load(self, picks: list[Pick]) -> Batch:
        records = self.store.read([frame for frame, _ in picks])
        randoms = [np.random.default_rng([self.seed, 1, *pick]) for pick in picks]
        if self.store.dataset.stereo:
            return augment_pairs(records, randoms, self.recipe, self.device)
        return augment_pictures(records, randoms, self.recipe, self.keep_shape, self.device)


class EncodedViews:
    """Keeps augmented views with their frozen features in a nameless file, for as long as there is room."""

    def __init__(self, batches: Batches, encode: Callable[[Views], Tensor | None]) -> None:
        self.batches, self.encode = batches, encode
        self.offsets: dict[Pick, int] = {}
        self.layout: list[Tensor | None] = []
        self.file: IO[bytes] | None
        try:
            self.file = tempfile.TemporaryFile(dir=cache_folder(), buffering=0)  # noqa: SIM115
        except OSError:
            self.file = None

    def load(self, picks: list[Pick]) -> Batch:
        fresh = {pick: self._make(pick) for pick in picks if pick not in self.offsets}
        fields = [like if like is None else like.new_empty(len(picks), *like.shape[1:]) for like in self.layout]
        for row, pick in enumerate(picks):
            parts = [_bytes(field[row]) for field in fields if field is not None]
            if pick in fresh:
                for part, made in zip(parts, fresh[pick], strict=True):
                    part[:] = made
            elif self.file:
                self.file.seek(self.offsets[pick])
                for part in parts:
                    self.file.readinto(part)  # type: ignore[attr-defined]
        image, intrinsics, right, features, *truth = (f if f is None else f.to(self.batches.device) for f in fields)
        return Views(_unpack(image), intrinsics, _unpack(right), features), Truth(*truth)  # type: ignore[arg-type]

    def _make(self, pick: Pick) -> list[Array]:
        # One view at a time, so that its bits do not depend on which others were still missing.
        views, truth = self.batches.load([pick])
        made = _pack(views.image), views.intrinsics, _pack(views.right), self.encode(views)
        self.layout = [f if f is None else f.cpu() for f in (*made, truth.values, truth.intrinsics, truth.normals)]
        parts = [_bytes(field.contiguous()) for field in self.layout if field is not None]
        if self.file and has_room(cache_folder(), sum(map(len, parts))):
            offset = self.file.seek(0, 2)
            if all(self.file.write(part.data) == len(part) for part in parts):
                self.offsets[pick] = offset
        return parts


def _bytes(tensor: Tensor) -> Array:
    return tensor.view(-1).view(torch.uint8).numpy()


def _pack(pictures: Tensor | None) -> Tensor | None:
    return None if pictures is None else to_pixels(pictures)


def _unpack(pixels: Tensor | None) -> Tensor | None:
    return None if pixels is None else pixels.permute(0, 3, 1, 2) / 255
