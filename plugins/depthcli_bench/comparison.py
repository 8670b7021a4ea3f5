"""One feature's time beside a peer's."""

from dataclasses import dataclass

import torch

from depthcli.kernel_bench.timing import Call, race
from depthcli.ops.devices import has_fast_bfloat16

CPU = torch.device("cpu")
BUDGET = 0.6
"""Seconds for each contestant."""


@dataclass(frozen=True)
class Comparison:
    what: str
    seconds: float
    peer: str
    peer_seconds: float

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.seconds


def precisions(device: torch.device) -> tuple[str, ...]:
    return ("float32", "bfloat16") if has_fast_bfloat16(device) else ("float32",)


def compare(
    what: str, ours: Call, peer: str, theirs: Call, device: torch.device = CPU, per: int = 1, once: bool = False
) -> Comparison:
    """Both calls do `per` items, and the times are for one. `once` is for calls that take many seconds."""
    seconds = race({"ours": ours, "theirs": theirs}, device, budget=BUDGET, rounds=1 if once else 3, warm_up=not once)
    return Comparison(what, seconds["ours"] / per, peer, seconds["theirs"] / per)
