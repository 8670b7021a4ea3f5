"""Stands in for a (B, C, H, W) tensor, and turns the torch calls that are made on it into bytecode."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial, partialmethod, reduce
from itertools import accumulate, pairwise, product
from typing import Any

import numpy as np
import torch

from depthcli.ops.bytecode import Bytecode, Place

Plane = Callable[[int, int], int]
"""Emits one channel's value, at some pixels down and across from the corner of the grid's cell."""


def require(is_met: bool, rule: str) -> None:
    if not is_met:
        raise NotImplementedError(f"A fused function {rule}.")


@dataclass(frozen=True)
class Stored:
    """A plane of an input."""

    code: Bytecode
    maps: int
    channel: int
    channels: int

    def siblings(self) -> list["Stored"]:
        return [replace(self, channel=channel) for channel in range(self.channels)]

    def __call__(self, down: int, across: int, opcode: str = "load", *operands: int) -> int:
        return self.code.emit(opcode, *operands, place=Place(self.maps, self.channel, down, across))


@dataclass(frozen=True, eq=False)
class Traced:
    code: Bytecode
    planes: Sequence[Plane]
    scale: float
    """Its size, against the first input's."""
    repeats_edges: bool = True
    """Whether its planes, past the map's edges, give what replicate padding would."""
    margins: tuple[int, int] = (0, 0)
    """The rows and columns that padding has added."""
    dtype = torch.float32

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, arguments: Any = (), named: Any = None) -> Any:
        require(hasattr(cls, function.__name__), f"cannot call {function.__name__}")
        return getattr(cls, function.__name__)(*arguments, **named or {})

    def _pointwise(self, opcode: str, *others: "Traced | float", reflected: bool = False) -> "Traced":
        given = [self, *(other if isinstance(other, Traced) else self._constant(other) for other in others)]
        count = max(len(maps.planes) for maps in given)
        require(all(len(maps.planes) in (1, count) for maps in given), "broadcasts only a single channel")

        def plane(channel: int, down: int, across: int) -> int:
            operands = [maps.planes[channel % len(maps.planes)](down, across) for maps in given]
            return self.code.emit(opcode, *(operands[::-1] if reflected else operands))

        return _made_of(given, [cache(partial(plane, channel)) for channel in range(count)])

    def _constant(self, value: float) -> "Traced":
        return replace(self, planes=[lambda *_: self.code.emit("constant", constant=value)])

    __add__ = __radd__ = partialmethod(_pointwise, "add")
    __mul__ = __rmul__ = partialmethod(_pointwise, "multiply")
    __sub__, __rsub__ = partialmethod(_pointwise, "subtract"), partialmethod(_pointwise, "subtract", reflected=True)
    __truediv__ = partialmethod(_pointwise, "divide")
    __rtruediv__ = partialmethod(_pointwise, "divide", reflected=True)
    __neg__ = partialmethod(_pointwise, "multiply", -1)
    maximum, minimum = partialmethod(_pointwise, "maximum"), partialmethod(_pointwise, "minimum")
    lerp, abs = partialmethod(_pointwise, "lerp"), partialmethod(_pointwise, "abs")
    sign, floor = partialmethod(_pointwise, "sign"), partialmethod(_pointwise, "floor")
    sqrt, exp = partialmethod(_pointwise, "sqrt"), partialmethod(_pointwise, "exp")

    def clamp(self, min: float | None = None, max: float | None = None) -> "Traced":
        raised = self if min is None else self.maximum(min)
        return raised if max is None else raised.minimum(max)

    def _reduced(self, combine: Any, dim: int, keepdim: bool = False) -> "Traced":
        require(keepdim, "keeps the axis that it reduces")
        return reduce(combine, self.split(1, dim))

    sum, amax = partialmethod(_reduced, operator.add), partialmethod(_reduced, torch.maximum)

    def mean(self, dim: int, keepdim: bool = False) -> "Traced":
        return self.sum(dim, keepdim) / len(self.planes)

    def split(self, sizes: int | Sequence[int], dim: int) -> list["Traced"]:
        require(dim == 1, "splits and reduces only the channels")
        count = len(self.planes)
        ends = range(sizes, count + sizes, sizes) if isinstance(sizes, int) else accumulate(sizes)
        return [self[:, start:end] for start, end in pairwise([0, *ends])]

    @staticmethod
    def cat(parts: Sequence["Traced"], dim: int) -> "Traced":
        require(dim == 1, "joins only the channels")
        return _made_of(parts, [plane for part in parts for plane in part.planes])

    def __getitem__(self, index: Any) -> "Traced":
        index, whole = np.index_exp[index], (slice(None),) * 4
        batch, channels, rows, columns = (*whole, *index[1:])[-4:] if index[0] is ... else (*index, *whole)[:4]
        require(batch == slice(None) and isinstance(channels, slice), "keeps the whole batch, and all four axes")
        maps = replace(self, planes=self.planes[channels])
        if rows == columns == slice(None):
            return maps
        top, bottom, left, right = (end or 0 for cut in (rows, columns) for end in (cut.start, cut.stop))
        require(min(top, left) >= 0 >= max(bottom, right) and rows.step is columns.step is None, "only trims edges")
        return maps._padded(-left, right, -top, bottom)

    def pad(self, pad: Sequence[int], mode: str, value: None = None) -> "Traced":
        require(mode == "replicate" and self.repeats_edges, "pads by replicating, and only what it has not shifted")
        return self._padded(*pad)

    def _padded(self, left: int, right: int, top: int = 0, bottom: int = 0) -> "Traced":
        planes = [partial(lambda plane, y, x: plane(y - top, x - left), plane) for plane in self.planes]
        margins = self.margins[0] + top + bottom, self.margins[1] + left + right
        return Traced(self.code, planes, self.scale, repeats_edges=False, margins=margins)

    def interpolate(self, scale_factor: float, mode: str, **others: Any) -> "Traced":
        require(scale_factor in (2, 4) and not any(others.values()), "interpolates only by a factor of 2 or 4")
        require(mode == "nearest" or (mode == "bilinear" and self.repeats_edges), "blends only what it has not shifted")
        factor = int(scale_factor)

        def between(value_at: Callable[[int], int], pixel: int) -> int:
            if mode == "nearest":
                return value_at(pixel // factor)
            before, share = divmod((pixel + 0.5) / factor - 0.5, 1)
            ends = value_at(int(before)), value_at(int(before) + 1)
            return self.code.emit("lerp", *ends, self.code.emit("constant", constant=share))

        def plane(small: Plane, down: int, across: int) -> int:
            return between(lambda row: between(partial(small, row), across), down)

        return self._resized([cache(partial(plane, small)) for small in self.planes], factor, self.repeats_edges)

    def pixel_unshuffle(self, factor: int) -> "Traced":
        def plane(large: Plane, row: int, column: int, down: int, across: int) -> int:
            return large(factor * down + row, factor * across + column)

        planes = [partial(plane, *part) for part in product(self.planes, range(factor), range(factor))]
        return self._resized(planes, 1 / factor)

    def pixel_shuffle(self, factor: int) -> "Traced":
        def plane(first: int, down: int, across: int) -> int:
            return self.planes[first + down % factor * factor + across % factor](down // factor, across // factor)

        planes = [partial(plane, first) for first in range(0, len(self.planes), factor**2)]
        return self._resized(planes, factor)

    def _resized(self, planes: Sequence[Plane], factor: float, repeats_edges: bool = False) -> "Traced":
        require(not any(self.margins), "trims its padding before it resizes")
        return Traced(self.code, planes, self.scale * factor, repeats_edges)

    def gather(self, dim: int, indices: "Indices") -> "Traced":
        index = indices.unrounded
        inputs = [plane for plane in self.planes if isinstance(plane, Stored)]
        is_input = len(inputs) == len(self.planes) and (dim == 3 or (dim == 1 and inputs == inputs[0].siblings()))
        require(is_input, "gathers only from an input's columns, or from all of its channels")

        def plane(channel: int, down: int, across: int) -> int:
            at = index.planes[channel](down, across)
            if dim == 1:
                return inputs[0](down, across, "gather_channels", at)
            return inputs[channel](down, 0, "gather_columns", at)

        return _made_of([self, index], [cache(partial(plane, channel)) for channel in range(len(index.planes))])

    def expand_as(self, other: "Traced") -> "Traced":
        return replace(self, planes=list(self.planes) * (len(other.planes) // len(self.planes)))

    def to(self, dtype: torch.dtype) -> "Traced | Indices":
        return {torch.float32: self, torch.int64: Indices(self)}[dtype]  # type: ignore[return-value]

    def contiguous(self, **_: Any) -> "Traced":
        """Values are in registers, which have no layout."""
        return self


@dataclass(frozen=True)
class Indices:
    """Whole numbers, which only `gather` takes."""

    unrounded: Traced


def _made_of(parts: Sequence[Traced], planes: Sequence[Plane]) -> Traced:
    require(len({(part.scale, part.margins) for part in parts}) == 1, "combines only maps of one size")
    return replace(parts[0], planes=planes, repeats_edges=all(part.repeats_edges for part in parts))
