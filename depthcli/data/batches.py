"""The batch for any step of a run.

It depends on the seed and the step alone, not on what ran before or on which device asks. That is
what lets a run resume exactly, and several devices share a batch.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from depthcli.data.augment import augment
from depthcli.data.store import FrameStore
from depthcli.geometry.arrays import Array, Size
from depthcli.kinds import Kind
from depthcli.plugin.fields import field_type
from depthcli.plugin.recipe import Recipe
from depthcli.plugin.tensors import Truth, Views

Batch = tuple[Views, Truth]
CYCLE = 1000
"""The datasets take turns in a pattern that repeats after about this many frames."""
SHAPES = (0, 1, 0, -0.7, 0, 0.5)
"""The powers of the recipe's `aspect` that steps take in turn. Each new shape costs a backend some setting up."""


class Pick(NamedTuple):
    frame: int
    view: int
    """Which of the frame's augmented views."""
    store: int = 0
    stretch: float = 1
    """Multiplies the width over the height of the input."""


def _turns(weights: Sequence[float]) -> list[tuple[int, int, int]]:
    """For each place in the cycle: whose turn it is, how many it has had in the cycle, and how many it gets."""
    counts = [max(1, round(CYCLE * weight / sum(weights))) for weight in weights]
    turns = [(store, turn, count) for store, count in enumerate(counts) for turn in range(count)]
    return sorted(turns, key=lambda entry: (entry[1] + 0.5) / entry[2])


class Batches:
    def __init__(
        self, stores: Sequence[FrameStore], recipe: Recipe, seed: int, size_multiple: int | None,
        device: torch.device, weights: Sequence[float] = (),
    ) -> None:  # fmt: skip
        self.stores, self.recipe, self.seed, self.size_multiple, self.device = (
            stores,
            recipe,
            seed,
            size_multiple,
            device,
        )
        self.frame_count = sum(map(len, stores))
        self.steps_per_epoch = max(1, self.frame_count // recipe.batch_size)
        labels = [key for store in stores for key in store.layout.labels]
        self.kind = Kind.DISPARITY if Kind.DISPARITY in labels and len(stores[0].layout.reads) > 1 else Kind.DEPTH
        self.labels = list(dict.fromkeys([self.kind.value, *labels]))
        self._turns = _turns(weights or [1] * len(stores))
        self._order = lru_cache(2 * len(stores))(self._shuffle)

    def _shuffle(self, store: int, epoch: int) -> Array:
        return np.random.default_rng([self.seed, 0, epoch, store]).permutation(len(self.stores[store]))

    def picks(self, step: int) -> list[Pick]:
        size, views = self.recipe.batch_size, self.recipe.views
        stretch = self.recipe.aspect ** SHAPES[step % len(SHAPES)]
        picks = []
        for place in range(step * size, (step + 1) * size):
            cycle, at = divmod(place, len(self._turns))
            store, turn, count = self._turns[at]
            epoch, index = divmod(cycle * count + turn, len(self.stores[store]))
            picks.append(Pick(int(self._order(store, epoch)[index]), epoch % views if views else epoch, store, stretch))
        return sorted(picks, key=lambda pick: pick.store)

    def load(self, picks: list[Pick]) -> Batch:
        recipe, parts = self._reshaped(picks[0].stretch), []
        for index, group in groupby(picks, key=lambda pick: pick.store):
            store, chosen = self.stores[index], list(group)
            randoms = [np.random.default_rng([self.seed, 1, pick.frame, pick.view + (index << 24)]) for pick in chosen]
            records = store.read([pick.frame for pick in chosen])
            inputs, labels = augment(records, store.layout, randoms, recipe, bool(self.size_multiple), self.device)
            if store.log_scale and Kind.DEPTH in labels:
                labels[Kind.DEPTH] *= math.exp(-store.log_scale)
            absent = {key: self._absent(key, len(chosen), recipe) for key in self.labels if key not in labels}
            parts.append((inputs, labels | absent))
        inputs, labels = (_joined(dictionaries) for dictionaries in zip(*parts, strict=True))
        return Views(**inputs), Truth(labels.pop(self.kind), kind=self.kind, **labels)  # type: ignore[arg-type]

    def _absent(self, key: str, count: int, recipe: Recipe) -> Tensor:
        field, (width, height) = field_type(key), recipe.target_size or recipe.size
        shape = (count, field.channels, height, width) if field.channels > 1 else (count, height, width)
        return torch.full(shape, float(field.invalid), device=self.device)

    def _reshaped(self, stretch: float) -> Recipe:
        """With about the same number of pixels."""
        recipe, multiple = self.recipe, self.size_multiple
        if stretch == 1 or not multiple:
            return recipe
        factors = math.sqrt(stretch), 1 / math.sqrt(stretch)
        width, height = (max(1, round(s * f / multiple)) * multiple for s, f in zip(recipe.size, factors, strict=True))
        target: Size = recipe.target_size or recipe.size
        target = max(1, target[0] * width // recipe.size[0]), max(1, target[1] * height // recipe.size[1])
        return replace(recipe, size=(width, height), target_size=target)


def _joined(parts: Sequence[dict[str, Tensor]]) -> dict[str, Tensor]:
    return parts[0] if len(parts) == 1 else {key: torch.cat([part[key] for part in parts]) for key in parts[0]}
