"""Running a network, as opposed to training it."""

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor

from depthcli.geometry.arrays import Array, Size
from depthcli.ops.devices import Compute
from depthcli.plugin.network import Network
from depthcli.plugin.tensors import Output, Views


class Runtime(ABC):
    device: torch.device

    @abstractmethod
    def input_size(self, image: Size, longer_side: int | None) -> Size:
        """The size at which to hand over an image."""

    @abstractmethod
    def run(self, views: Views) -> Output:
        """From a batch of one on the device, to maps on the CPU."""


@dataclass(eq=False)
class TorchRuntime(Runtime):
    network: Network
    trained_size: Size | None
    compute: Compute

    def __post_init__(self) -> None:
        self.device, self.sizing = self.compute.device, self.network.input_sizing(self.trained_size)

    def input_size(self, image: Size, longer_side: int | None) -> Size:
        return (self.sizing.with_longer_side(longer_side) if longer_side else self.sizing)(image)

    def run(self, views: Views) -> Output:
        with self.compute.autocast():
            return self.network.run(views).map(Tensor.cpu)


def as_batch(values: Array, device: torch.device) -> Tensor:
    """A field's array as a float32 batch of one. Bytes are colours, and go from 0 to 1."""
    batch = torch.tensor(values, device=device)[None]
    batch = batch.permute(0, 3, 1, 2) if batch.ndim == 4 else batch
    return batch / 255 if batch.dtype == torch.uint8 else batch.float()


def from_tensor(source: Any) -> Any:
    """A tensor as an array, with any channels last. Anything else stays as it is."""
    if not isinstance(source, Tensor):
        return source
    values = source.detach().cpu()
    values = values.movedim(0, -1) if values.ndim == 3 and len(values) <= 4 < values.shape[2] else values
    return (values.float() if values.is_floating_point() else values).numpy()


@cache
def survive_forks() -> None:
    """A forked process has none of OpenMP's threads, and would wait for them for ever. So it uses one."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))
