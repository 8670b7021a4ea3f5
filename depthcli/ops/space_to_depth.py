"""Gives Winograd the layers that have a stride, or padding of their own.

With each stride×stride block of pixels stacked as channels, an 11×11 kernel of stride 4 is a 3×3 one of stride 1.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad, pixel_unshuffle

from depthcli.ops.fusion import fused
from depthcli.ops.layouts import PANEL
from depthcli.ops.winograd import TO_POINTS, differentiable


def fits_space_to_depth(layer: Any, x: Tensor) -> bool:
    is_square = x.ndim == 4 and len(set(zip(layer.kernel_size, layer.stride, layer.padding, strict=True))) == 1
    fills_panels = layer.out_channels % PANEL == 0 and layer.in_channels * layer.stride[0] ** 2 > PANEL // 2
    return is_square and fills_panels and _side(layer) in TO_POINTS and not layer.transposed


def _side(layer: Any) -> int:
    side: int = math.ceil(layer.kernel_size[0] / layer.stride[0])
    return side


def _stacked(maps: Tensor, stride: int, rows: int, columns: int) -> Tensor:
    """The first `rows` × `columns` blocks, with zeros for what they lack, and for whole panels."""
    if stride == 1:
        return pad(maps.movedim(1, 3), (0, lacking)).movedim(3, 1) if (lacking := -maps.shape[1] % PANEL) else maps
    growth = columns * stride - maps.shape[3], rows * stride - maps.shape[2]
    maps = pad(maps, (0, growth[0], 0, growth[1])) if any(growth) else maps
    return _unshuffled(maps, stride, -maps.shape[1] * stride**2 % PANEL)


@fused
def _unshuffled(maps: Tensor, stride: int, lacking: int) -> Tensor:
    blocks = pixel_unshuffle(maps, stride)
    return torch.cat([blocks, *[0 * blocks[:, :1]] * lacking], dim=1)


def by_space_to_depth(layer: Any, x: Tensor) -> Tensor:
    side, stride = _side(layer), layer.stride[0]
    x = pad(x, layer.padding * 2, "constant" if layer.padding_mode == "zeros" else layer.padding_mode)
    rows, columns = ((length - layer.kernel_size[0]) // stride + side for length in x.shape[2:])
    return differentiable(_stacked(x, stride, rows, columns), _stacked(layer.weight, stride, side, side), layer.bias, 0)
