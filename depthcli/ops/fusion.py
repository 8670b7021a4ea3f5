"""Kernel fusion: a function of maps, written in torch, runs on a CPU as one native pass."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any, NamedTuple, ParamSpec, TypeVar

import torch
from torch import Tensor

from depthcli.ops.bytecode import Bytecode, Place
from depthcli.ops.convolution import runs_natively
from depthcli.ops.tracing import Stored, Traced, require

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result", bound=Tensor | tuple[Tensor, ...])


class Shape(NamedTuple):
    channels: int
    scale: float


class Program(NamedTuple):
    bytecode: Tensor
    registers: int
    grid_scale: float
    outputs: list[Shape]


def fused(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For a function of (B, C, H, W) maps and plain numbers. docs/kernel.md lists what it may call."""

    @wraps(function)
    def run(*arguments: Any) -> Any:
        maps = [argument for argument in arguments if isinstance(argument, Tensor)]
        if not (maps and runs_natively(*maps)):
            return function(*arguments)  # type: ignore[call-arg]
        batch, _, height, width = maps[0].shape
        signature = (Shape(a.shape[1], a.shape[2] / height) if isinstance(a, Tensor) else a for a in arguments)
        program = _compiled(function, *signature)
        # Rows of all the channels take turns. Whole planes tend to lie a power of two apart, and thrash the cache.
        outputs = [
            maps[0].new_empty(batch, int(scale * height), channels, int(scale * width)).transpose(1, 2)
            for channels, scale in program.outputs
        ]
        torch.ops.depthcli.fused(program.bytecode, program.registers, int(program.grid_scale * height), maps, outputs)
        return tuple(outputs) if len(outputs) > 1 else outputs[0]

    return run  # type: ignore[return-value]


@lru_cache(maxsize=256)
def _compiled(function: Callable[..., Any], *signature: Any) -> Program:
    code, inputs = Bytecode(), list[Traced]()

    def traced(shape: Shape) -> Traced:
        inputs.append(Traced(code, [Stored(code, len(inputs), i) for i in range(shape.channels)], shape.scale))
        return inputs[-1]

    result = function(*(traced(part) if isinstance(part, Shape) else part for part in signature))
    outputs = result if isinstance(result, tuple) else (result,)
    grid_scale = min(maps.scale for maps in (*inputs, *outputs))
    for number, output in enumerate(outputs, len(inputs)):
        require(output.scale / grid_scale in (1, 2, 4), "returns maps at 1, 2 or 4 times the smallest size")
        require(not any(output.margins), "trims as much as it pads")
        pixels = range(int(output.scale / grid_scale))
        for down in pixels:
            for channel, plane in enumerate(output.planes):
                code.emit("store", *(plane(down, across) for across in pixels), place=Place(number, channel, down))
    return Program(*code.assemble(), grid_scale, [Shape(len(output.planes), output.scale) for output in outputs])
