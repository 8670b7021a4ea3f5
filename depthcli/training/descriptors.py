"""The descriptors by which a trained model tells images like its training ones from those out of distribution."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from depthcli.training.process_group import ProcessGroup

SLOTS = 1024
MOST_INHERITED = 3 * SLOTS


class DescriptorBank:
    """The latest descriptor of each training image, or of a sample of them, and those of the model it started from."""

    def __init__(self, group: ProcessGroup) -> None:
        self.group = group
        self.tensors: dict[str, Tensor] = {}
        self._fresh: dict[int, tuple[int, Tensor]] = {}

    def inherit(self, descriptors: Tensor) -> None:
        kept = torch.linspace(0, len(descriptors) - 1, min(len(descriptors), MOST_INHERITED)).round().long()
        self.tensors["inherited"] = descriptors[kept]

    def remember(self, step: int, frames: list[int | None], descriptors: Tensor) -> None:
        """A frame of None has no depth in metres, and so is no reason to claim them."""
        for frame, descriptor in zip(frames, normalize(descriptors.float()), strict=True):
            if frame is not None:
                self._fresh[frame % SLOTS] = step, descriptor

    def synchronise(self) -> None:
        """Takes in what every rank has seen. All of them must call it together."""
        mine = [(step, slot, descriptor.cpu()) for slot, (step, descriptor) in self._fresh.items()]
        everyones = (entry for theirs in self.group.gather(mine) for entry in theirs)
        for _, slot, descriptor in sorted(everyones, key=lambda entry: entry[0]):
            if "all" not in self.tensors:
                self.tensors["all"] = torch.zeros(SLOTS, len(descriptor))
            self.tensors["all"][slot] = descriptor
        self._fresh = {}

    @property
    def descriptors(self) -> Tensor | None:
        """As a model file keeps them."""
        if not self.tensors:
            return None
        rows = torch.cat([self.tensors[name] for name in sorted(self.tensors)])
        return rows[rows.any(dim=1)].half().float()
