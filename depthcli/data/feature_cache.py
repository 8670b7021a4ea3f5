"""Keeps augmented views with their frozen features in a nameless file, for as long as there is room."""

import tempfile
from collections.abc import Callable, Mapping
from typing import IO

import torch
from torch import Tensor

from depthcli.data.batches import Batch, Batches, Pick
from depthcli.data.store import has_room
from depthcli.fields.keys import split_key
from depthcli.geometry.arrays import Array
from depthcli.io.files import cache_folder
from depthcli.plugin.tensors import Truth, Views, to_pixels

Flat = dict[tuple[str, str], Tensor]
"""All of a batch, by "views" or "truth" and then by name. Images are bytes."""


class FeatureCache:
    def __init__(self, batches: Batches, encode: Callable[[Views], Tensor | None]) -> None:
        self.batches, self.encode = batches, encode
        self.offsets: dict[Pick, int] = {}
        self.layouts: dict[float, Flat] = {}
        self.file: IO[bytes] | None
        try:
            self.file = tempfile.TemporaryFile(dir=cache_folder(), buffering=0)  # noqa: SIM115
        except OSError:
            self.file = None

    def load(self, picks: list[Pick]) -> Batch:
        fresh = {pick: self._make(pick) for pick in picks if pick not in self.offsets}
        layout = self.layouts[picks[0].stretch]
        flat = {key: like.new_empty(len(picks), *like.shape[1:]) for key, like in layout.items()}
        for row, pick in enumerate(picks):
            parts = [_bytes(values[row]) for values in flat.values()]
            if pick in fresh:
                for part, made in zip(parts, fresh[pick], strict=True):
                    part[:] = made
            elif self.file:
                self.file.seek(self.offsets[pick])
                for part in parts:
                    self.file.readinto(part)  # type: ignore[attr-defined]
        return self._unflatten({key: values.to(self.batches.device) for key, values in flat.items()})

    def _make(self, pick: Pick) -> list[Array]:
        # One view at a time, so that its bits do not depend on which others were still missing.
        views, truth = self.batches.load([pick])
        inputs = {key: to_pixels(values) if _is_image(key) else values for key, values in views.fields.items()}
        groups: dict[str, Mapping[str, Tensor | None]] = {
            "views": inputs | {"intrinsics": views.intrinsics, "features": self.encode(views)},
            "truth": truth.fields | {"intrinsics": truth.intrinsics},
        }
        flat = {(group, key): v.cpu() for group, found in groups.items() for key, v in found.items() if v is not None}
        self.layouts[pick.stretch] = flat = dict(sorted(flat.items()))
        parts = [_bytes(values.contiguous()) for values in flat.values()]
        if self.file and has_room(cache_folder(), sum(map(len, parts))):
            offset = self.file.seek(0, 2)
            if all(self.file.write(part.data) == len(part) for part in parts):
                self.offsets[pick] = offset
        return parts

    def _unflatten(self, flat: Flat) -> Batch:
        inputs, labels = ({key: v for (group, key), v in flat.items() if group == name} for name in ("views", "truth"))
        inputs = {key: values.permute(0, 3, 1, 2) / 255 if _is_image(key) else values for key, values in inputs.items()}
        kind = self.batches.kind
        return Views(**inputs), Truth(labels.pop(kind), kind=kind, **labels)  # type: ignore[arg-type]


def _is_image(key: str) -> bool:
    return split_key(key)[0] == "image"


def _bytes(tensor: Tensor) -> Array:
    return tensor.view(-1).view(torch.uint8).numpy()
