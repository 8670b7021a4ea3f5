"""The processes that share a job: one alone, or those that --devices or torchrun started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import torch
from torch import Tensor, distributed

from depthcli.errors import LOST_PEER, DepthcliError, UsageError
from depthcli.ops.devices import pick_device

T = TypeVar("T")


@dataclass(frozen=True)
class ProcessGroup:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_rank_zero(self) -> bool:
        """It alone writes the run folder."""
        return self.rank == 0

    def share(self, items: list[T]) -> list[T]:
        return items[self.rank :: self.size]

    def collect(self, results: list[T]) -> list[T]:
        """The reverse of `share`: everyone's, in the items' order."""
        shares = self.gather(results)
        return [shares[at % self.size][at // self.size] for at in range(sum(map(len, shares)))]

    def add(self, values: Tensor) -> Tensor:
        if self.size > 1:
            distributed.all_reduce(values)
        return values

    def gather(self, value: T) -> list[T]:
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def from_rank_zero(self, value: T) -> T:
        values = [value]
        if self.size > 1:
            distributed.broadcast_object_list(values)
        return values[0]


@contextmanager
def join_group(device_name: str | None, patience: timedelta | None = None) -> Iterator[ProcessGroup]:
    device = pick_device(device_name)
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
            yield ProcessGroup(device)
        return
    if device.type == "cuda":
        device = pick_device(f"cuda:{os.environ['LOCAL_RANK']}")
        torch.cuda.set_device(device)
    elif device.type != "cpu":
        raise UsageError(f"Several {device.type} devices cannot share a run. Use --device cpu or one device.")
    group = ProcessGroup(device, int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
    backend, rendezvous = ("nccl" if device.type == "cuda" else "gloo", os.environ.get("DEPTHCLI_RENDEZVOUS", "env://"))
    distributed.init_process_group(backend, rendezvous, rank=group.rank, world_size=group.size, timeout=patience)
    try:
        yield group
    except RuntimeError as error:
        if not (isinstance(error, distributed.DistError) or "gloo" in str(error)):
            raise
        raise DepthcliError(LOST_PEER) from error
    finally:
        distributed.destroy_process_group()
