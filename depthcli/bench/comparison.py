"""One feature's time beside a peer's."""

from dataclasses import dataclass

import torch

from depthcli.bench.timing import Call, race

CPU = torch.device("cpu")


@dataclass(frozen=True)
class Comparison:
    what: str
    seconds: float
    peer: str
    peer_seconds: float

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.seconds


def compare(
    what: str, ours: Call, peer: str, theirs: Call, device: torch.device = CPU, per: int = 1, once: bool = False
) -> Comparison:
    """Both calls do `per` items, and the times are for one. `once` is for calls that take many seconds."""
    seconds = race({"ours": ours, "theirs": theirs}, device, budget=0.6, rounds=1 if once else 3, warm_up=not once)
    return Comparison(what, seconds["ours"] / per, peer, seconds["theirs"] / per)
