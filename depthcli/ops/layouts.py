"""Maps and weights as csrc/cpu/layers.h takes them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.utils.weak import WeakIdKeyDictionary

PANEL = 16
_kept = WeakIdKeyDictionary()


def as_cells(maps: Tensor) -> Tensor:
    """A view of (B, h, w, levels, C); an image has one level."""
    return maps.movedim(1, -1) if maps.ndim == 5 else maps.movedim(1, -1)[:, :, :, None]


def empty_by_rows(like: Tensor, channels: int, height: int, width: int) -> Tensor:
    """Rows of all the channels take turns. Whole planes tend to lie a power of two apart, and thrash the cache."""
    return like.new_empty(len(like), height, channels, width).transpose(1, 2)


def by_outputs(weight: Tensor) -> Tensor:
    """A view of (…, inputs, outputs), after the kernel's own axes."""
    return weight.movedim((1, 0), (-2, -1))


def in_panels(matrix: Tensor, bias: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """`matrix` is (…, inputs, outputs). The bias is repeated to fill the outputs."""
    bias = torch.zeros(1) if bias is None else bias.detach()
    bias = bias.repeat(matrix.shape[-1] // len(bias))
    if lacking := -len(bias) % PANEL:
        matrix, bias = pad(matrix, (0, lacking)), pad(bias, (0, lacking))
    return matrix.unflatten(-1, (-1, PANEL)).transpose(-2, -3).contiguous(), bias


def kept_panels(layer: Any, pack: Callable[[Tensor, Tensor | None], tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    """They are packed again only once the layer has changed."""
    versions = pack, *(t._version for t in (layer.weight, layer.bias) if t is not None and not t.is_inference())
    if (found := _kept.get(layer.weight)) is None or found[0] != versions:
        found = _kept[layer.weight] = versions, *pack(layer.weight, layer.bias)
    return found[1], found[2]
