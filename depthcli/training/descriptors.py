"""The descriptors by which a trained model tells images like its training ones from those out of distribution."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from depthcli.io.model_file import StoredModel
from depthcli.ops.process_group import ProcessGroup

SLOTS = 1024
MOST_INHERITED = 3 * SLOTS


class MetricFrame(NamedTuple):
    number: int
    log_scale: float
    """What was taken out of its log depth."""


class DescriptorBank:
    """The latest descriptor of each training image, or of a sample of them, and those of the model it started from."""

    def __init__(self, group: ProcessGroup) -> None:
        self.group = group
        self.tensors: dict[str, Tensor] = {}
        """Descriptors by origin, with any log scales. Rows of "all" that are zero are free."""
        self._fresh: dict[int, tuple[int, Tensor, float]] = {}

    def inherit(self, parent: StoredModel) -> None:
        if (descriptors := parent.descriptors) is not None:
            kept = torch.linspace(0, len(descriptors) - 1, min(len(descriptors), MOST_INHERITED)).round().long()
            self.tensors["inherited"] = descriptors[kept]
            if parent.log_scales is not None:
                self.tensors["inherited log scales"] = parent.log_scales[kept]

    def remember(self, step: int, frames: list[MetricFrame | None], descriptors: Tensor) -> None:
        """A frame of None has no depth in metres, and so is no reason to claim them."""
        for frame, descriptor in zip(frames, normalize(descriptors.float()), strict=True):
            if frame is not None:
                self._fresh[frame.number % SLOTS] = step, descriptor, frame.log_scale

    def synchronise(self) -> None:
        """Takes in what every rank has seen. All of them must call it together."""
        fresh = [entry[1] for entry in self._fresh.values()]
        rows = torch.stack(fresh).cpu().numpy() if fresh else ()  # one wait for the device, and not one a row
        mine = [
            (step, slot, row, scale) for (slot, (step, _, scale)), row in zip(self._fresh.items(), rows, strict=True)
        ]
        everyones = (entry for theirs in self.group.gather(mine) for entry in theirs)
        for _, slot, descriptor, log_scale in sorted(everyones, key=lambda entry: entry[0]):
            if "all" not in self.tensors:
                self.tensors["all"] = torch.zeros(SLOTS, len(descriptor))
            self.tensors["all"][slot] = torch.from_numpy(descriptor)
            if log_scale or "all log scales" in self.tensors:
                self.tensors.setdefault("all log scales", torch.zeros(SLOTS))[slot] = log_scale
        self._fresh = {}

    def records(self) -> dict[str, Tensor]:
        """As a `StoredModel` takes them."""
        if not (names := [name for name in ("all", "inherited") if name in self.tensors]):
            return {}
        rows = torch.cat([self.tensors[name] for name in names])
        scales = torch.cat([self.tensors.get(f"{n} log scales", torch.zeros(len(self.tensors[n]))) for n in names])
        used = rows.any(dim=1)
        return {"descriptors": rows[used].half()} | ({"log_scales": scales[used]} if scales.any() else {})
