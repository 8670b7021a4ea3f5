"""The fused loss, forward and backward, beside eager torch, compiled torch and a plain copy."""

import copy
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor

from depthcli.errors import DepthcliError
from depthcli.kernel_bench.baselines import baseline_loss, short_loss
from depthcli.kernel_bench.timing import Call, peak_bytes, race
from depthcli.ops.functional import depth_normal_loss, normals_from_depth

Shape = tuple[int, int, int]
Inputs = tuple[Tensor, Tensor, Tensor, Tensor]
Loss = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]

SHAPES: dict[str, tuple[Shape, ...]] = {
    "cpu": ((4, 55, 74), (12, 228, 304), (1, 480, 640), (16, 240, 320), (16, 480, 640)),
    "cuda": ((16, 240, 320), (64, 480, 640)),
}
BYTES_PER_PIXEL = 24  # five float32 reads and one write
FUSED, COPY = "depthcli", "copy"
MOST_COPIES = 64
T = TypeVar("T")


@dataclass(frozen=True)
class Row:
    shape: Shape
    name: str
    milliseconds: float
    gigabytes_per_second: float
    peak_bytes_per_pixel: float
    ratio: float
    """This contestant's time over depthcli's."""
    graph_milliseconds: float | None = None
    """On a GPU: as a CUDA graph, which is how training runs it."""


def rolling_ground(shape: Shape, device: torch.device, dtype: torch.dtype = torch.float32) -> Inputs:
    """A noisy prediction of a smooth surface, a tenth of whose pixels are invalid."""
    batch, height, width = shape
    random = torch.Generator().manual_seed(0)
    u, v = torch.linspace(0, 3, width), torch.linspace(0, 2, height)[:, None]
    target = 3 + torch.sin(u + torch.rand(batch, 1, 1, generator=random)) * torch.cos(v)
    intrinsics = torch.tensor([[0.8 * width, 0, width / 2], [0, 0.8 * width, height / 2], [0, 0, 1]])
    normals = normals_from_depth(target, intrinsics)
    pred = (target + 0.05 * torch.randn(shape, generator=random)).to(device, dtype).requires_grad_()
    target *= torch.rand(shape, generator=random) > 0.1
    return pred, target.to(device), normals.to(device), intrinsics.repeat(batch, 1, 1).to(device)


def fused_loss(pred: Tensor, target: Tensor, normals: Tensor, intrinsics: Tensor) -> Tensor:
    return depth_normal_loss(pred, target, normals, intrinsics).total


def value_and_gradient(loss: Loss, inputs: Inputs) -> tuple[Tensor, Tensor]:
    value = loss(*inputs)
    return value, torch.autograd.grad(value, inputs[0])[0]


def _check_agreement(losses: dict[str, Loss], inputs: Inputs) -> None:
    pred, target, normals, intrinsics = (tensor.double() for tensor in inputs)
    value, gradient = value_and_gradient(baseline_loss, (pred, target, normals, intrinsics))
    tolerance = max(1e-3, torch.finfo(inputs[0].dtype).eps)
    # float16 cannot hold the tiny gradients of a mean over millions of pixels more finely than this.
    rounding = (gradient.to(inputs[0].dtype) - gradient).norm()
    for name, loss in losses.items():
        found, found_gradient = value_and_gradient(loss, inputs)
        close = (found_gradient - gradient).norm() <= tolerance * gradient.norm() + 4 * rounding
        if not (close and abs(found - value) <= 1e-4 * value):
            raise DepthcliError(f"{name} disagrees with the float64 baseline loss at {tuple(pred.shape)}")


def _beyond_the_cache(inputs: Inputs) -> list[Inputs]:
    """Enough copies that a GPU's cache has lost each by its next turn."""
    if not inputs[0].is_cuda:
        return [inputs]
    cached = torch.cuda.get_device_properties(inputs[0].device).L2_cache_size
    count = min(MOST_COPIES, math.ceil(4 * cached / sum(tensor.nbytes for tensor in inputs)))
    return [copy.deepcopy(inputs) for _ in range(count)]


def _in_turn(function: Callable[[T], object], arguments: list[T]) -> Call:
    turns = itertools.cycle(arguments)
    return lambda: function(next(turns))


def _as_graph(calls: Call, count: int) -> Call:
    """The next `count` calls, replayed with no Python in between."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(count):
            calls()
    return graph.replay


def bench_shape(shape: Shape, device: torch.device, dtype: torch.dtype, compiled: bool = True) -> list[Row]:
    inputs = rolling_ground(shape, device, dtype)
    losses: dict[str, Loss] = {FUSED: fused_loss, "eager": baseline_loss}
    if compiled:
        torch.compiler.reset()
        losses["compiled baseline"] = torch.compile(baseline_loss, fullgraph=True, dynamic=False)
        losses["compiled short form"] = torch.compile(short_loss, fullgraph=True, dynamic=False)
        if device.type == "cuda":
            losses["autotuned short form"] = torch.compile(
                short_loss, fullgraph=True, dynamic=False, mode="max-autotune-no-cudagraphs"
            )
    _check_agreement(losses, inputs)

    copies = _beyond_the_cache(inputs)
    calls = {name: _in_turn(partial(value_and_gradient, loss), copies) for name, loss in losses.items()}
    # 12 bytes in, 12 out
    calls[COPY] = _in_turn(lambda pair: pair[0].copy_(pair[1]), [(one[2].clone(), one[2]) for one in copies])
    seconds = race(calls, device)
    replayed = {}
    if device.type == "cuda":
        fastest = (name for name in calls if name in (FUSED, COPY) or name.endswith("short form"))
        graphs = {name: _as_graph(calls[name], len(copies)) for name in fastest}
        replayed = {name: 1000 * taken / len(copies) for name, taken in race(graphs, device, budget=0.3).items()}
    pixels = inputs[0].numel()
    return [
        Row(
            shape,
            name,
            milliseconds=1000 * seconds[name],
            gigabytes_per_second=BYTES_PER_PIXEL * pixels / seconds[name] / 1e9,
            peak_bytes_per_pixel=peak_bytes(call, device) / pixels,
            ratio=seconds[name] / seconds[FUSED],
            graph_milliseconds=replayed.get(name),
        )
        for name, call in calls.items()
    ]
