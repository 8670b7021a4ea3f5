"""Replays a training step as a CUDA graph. Launched from Python, its small kernels leave a GPU mostly idle."""

from collections.abc import Callable, Hashable
from copy import copy
from typing import NamedTuple

import torch
from torch import Tensor

from depthcli.data.batches import Batch
from depthcli.training.objective import Losses

Stepped = tuple[Losses, list[Tensor | None]]
"""A step's terms, and the descriptors of each part of its batch."""


class Captured(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    result: Stepped


def _tensors(batch: Batch) -> list[Tensor]:
    return [values for side in batch for values in (side.intrinsics, *side.fields.values())]


class StepGraphs:
    """One graph for each shape of batch and mode of the network. They share their memory."""

    def __init__(self) -> None:
        self.graphs: dict[Hashable, Captured | None] = {}
        self.pool = torch.cuda.graph_pool_handle()

    def run(self, step: Callable[[Batch], Stepped], batch: Batch, mode: Hashable) -> Stepped:
        given = _tensors(batch)
        key = mode, *batch[1].fields, *(values.shape for values in given)
        if key not in self.graphs:  # a first, plain step creates the optimisers' state and cuDNN's plans
            self.graphs[key] = None
            return step(batch)
        captured = self.graphs[key] = self.graphs[key] or self._capture(step, batch)
        for kept, values in zip(captured.inputs, given, strict=True):
            kept.copy_(values)
        captured.graph.replay()
        terms, descriptors = captured.result  # the next replay overwrites them
        return (
            {name: term._replace(sum=term.sum.clone(), count=term.count.clone()) for name, term in terms.items()},
            [None if found is None else found.clone() for found in descriptors],
        )

    def _capture(self, step: Callable[[Batch], Stepped], batch: Batch) -> Captured:
        graph = torch.cuda.CUDAGraph()
        # Other threads go on loading batches meanwhile.
        with torch.cuda.graph(graph, self.pool, capture_error_mode="thread_local"):
            result = step((copy(batch[0]), batch[1]))
        return Captured(graph, _tensors(batch), result)
