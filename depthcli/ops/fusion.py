"""Kernel fusion: a function of maps, written in torch, runs on a CPU as one native pass."""

from collections.abc import Callable
from functools import lru_cache, wraps
from itertools import product
from typing import Any, NamedTuple, ParamSpec, TypeVar

import torch
from torch import Tensor

from depthcli.ops.backend import runs_natively
from depthcli.ops.bytecode import MOST_OPERANDS, Bytecode, Place
from depthcli.ops.layouts import PANEL, empty_by_rows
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
    returns_tuple: bool


def fused(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For a function of (B, C, H, W) maps and plain numbers. docs/kernel.md lists what it may call."""

    @wraps(function)
    def run(*arguments: Any) -> Any:
        maps = [argument for argument in arguments if isinstance(argument, Tensor)]
        if not (maps and runs_natively(*maps)):
            return function(*arguments)  # type: ignore[call-arg]
        height = maps[0].shape[2]
        signature = (Shape(a.shape[1], a.shape[2] / height) if isinstance(a, Tensor) else a for a in arguments)
        program = _compiled(function, *signature)
        outputs = [_room(maps[0], shape, program.grid_scale) for shape in program.outputs]
        rows = round(program.grid_scale * height)
        torch.ops.depthcli.fused(program.bytecode, program.registers, rows, maps, outputs)
        return tuple(outputs) if program.returns_tuple else outputs[0]

    return run  # type: ignore[return-value]


def _has_channels_last(output: Shape, grid_scale: float) -> bool:
    """Where Winograd could take them."""
    return output.channels % PANEL == 0 and output.scale == grid_scale


def _room(first: Tensor, output: Shape, grid_scale: float) -> Tensor:
    height, width = (round(output.scale * side) for side in first.shape[2:])
    if _has_channels_last(output, grid_scale):
        return first.new_empty(len(first), height, width, output.channels).movedim(3, 1)
    return empty_by_rows(first, output.channels, height, width)


def _shape_of(maps: Traced) -> Shape:
    return Shape(len(maps.planes), maps.scale)


def _store(output: Traced, number: int, grid_scale: float) -> None:
    require(not any(output.margins), "trims as much as it pads")
    require(output.scale / grid_scale in (1, 2, 4), "returns maps at 1, 2 or 4 times the smallest size")
    emit, pixels = output.code.emit, range(round(output.scale / grid_scale))
    if _has_channels_last(_shape_of(output), grid_scale):
        for first in range(0, len(output.planes), MOST_OPERANDS):
            values = (plane(0, 0) for plane in output.planes[first : first + MOST_OPERANDS])
            emit("store_channels", *values, place=Place(number, first))
        return
    for down, (channel, plane) in product(pixels, enumerate(output.planes)):
        emit("store_pixels", *(plane(down, across) for across in pixels), place=Place(number, channel, down))


@lru_cache(maxsize=256)
def _compiled(function: Callable[..., Any], *signature: Any) -> Program:
    code, inputs = Bytecode(), list[Traced]()

    def traced(shape: Shape) -> Traced:
        inputs.append(Traced(code, Stored(code, len(inputs), 0, shape.channels).siblings(), shape.scale))
        return inputs[-1]

    result = function(*(traced(part) if isinstance(part, Shape) else part for part in signature))
    outputs = result if isinstance(result, tuple) else (result,)
    grid_scale = min(maps.scale for maps in (*inputs, *outputs))
    for number, output in enumerate(outputs, len(inputs)):
        _store(output, number, grid_scale)
    return Program(*code.assemble(), grid_scale, list(map(_shape_of, outputs)), outputs is result)
