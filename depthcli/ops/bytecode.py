"""Instructions for csrc/cpu/fusion.h, with common subexpressions shared and registers allocated."""

import heapq
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

OPCODES = (
    "load", "gather_columns", "gather_channels", "store_pixels", "store_channels", "constant",
    "add", "subtract", "multiply", "divide", "maximum", "minimum", "lerp", "abs", "sign", "floor", "sqrt", "exp",
)  # fmt: skip
MOST_OPERANDS = 4


class Place(NamedTuple):
    maps: int = 0
    channel: int = 0
    down: int = 0
    """Pixels from the corner of the grid's cell, like `across`."""
    across: int = 0


NOWHERE = Place()


class Bytecode:
    def __init__(self) -> None:
        self.values: dict[tuple[str, tuple[int, ...], Place, float], int] = {}

    def emit(self, opcode: str, *operands: int, place: Place = NOWHERE, constant: float = 0) -> int:
        """Returns the number of its value, which later instructions take as an operand."""
        return self.values.setdefault((opcode, operands, place, constant), len(self.values))

    def assemble(self) -> tuple[Tensor, int]:
        """The instructions, and how many registers they need. Few registers stay in the fastest cache."""
        last_use = {operand: value for (_, operands, *_), value in self.values.items() for operand in operands}
        free, held, rows = list(range(len(self.values))), list[int](), []
        for (opcode, operands, place, _), value in self.values.items():
            for operand in set(operands):
                if last_use[operand] == value:
                    heapq.heappush(free, held[operand])
            held.append(heapq.heappop(free) if value in last_use else free[0])
            padding = [0] * (MOST_OPERANDS - len(operands))
            rows.append([OPCODES.index(opcode), held[value], *(held[i] for i in operands), *padding, *place])
        constants = np.array([constant for *_, constant in self.values], np.float32).view(np.int32)
        return torch.from_numpy(np.column_stack([np.array(rows, np.int32), constants])), max(held) + 1
