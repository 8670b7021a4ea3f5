"""3×3 and 3×3×3 convolutions, and their gradients, by Winograd's F(4, 3) (Lavin and Gray, 2016)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from depthcli.ops.layouts import PANEL, as_cells, by_outputs, in_panels, kept_panels

G = (
    torch.from_numpy(np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]], np.float32))
    / 24
)
TO_POINTS = torch.kron(G, G)
CELLS_OF_A_PART, MOST_PARTS = 16_384, 32
"""The weights' gradient is summed in parts, which threads share out."""


def fits_winograd(layer: Any, x: Tensor) -> bool:
    is_3x3 = set(zip(layer.kernel_size, layer.stride, layer.padding, strict=True)) == {(3, 1, 1)}
    fills_panels = layer.out_channels % PANEL == 0 == x.shape[4:].numel() * layer.in_channels % PANEL
    return is_3x3 and fills_panels and not layer.transposed


def winograd(layer: Any, x: Tensor, skip: Tensor | None, relu: bool) -> Tensor:
    skip = None if skip is None else skip.expand(len(x), layer.out_channels, *x.shape[2:])
    if any(t is not None and t.requires_grad for t in (x, layer.weight, layer.bias, skip)):
        y: Tensor = _Differentiable.apply(x, layer.weight, layer.bias, skip, relu)
        return y
    return _convolved(x, kept_panels(layer, _by_points), skip, relu)


def _by_points(weight: Tensor) -> Tensor:
    return (TO_POINTS @ by_outputs(weight).reshape(9, -1)).view(36, -1, len(weight))


def _convolved(x: Tensor, panels: tuple[Tensor, Tensor], skip: Tensor | None = None, relu: bool = False) -> Tensor:
    added = None if skip is None else as_cells(skip).contiguous()
    y: Tensor = torch.ops.depthcli.winograd(as_cells(x).contiguous(), *panels, added, relu)
    return (y if x.ndim == 5 else y[:, :, :, 0]).movedim(-1, 1)


def _weight_gradient(x: Tensor, upstream: Tensor, weight: Tensor) -> Tensor:
    parts = min(MOST_PARTS, 2 + 2 * (x[:, 0].numel() // (2 * CELLS_OF_A_PART)))
    sums = x.new_zeros(parts, 36, weight[0].numel() // 9, len(weight))
    torch.ops.depthcli.winograd_gradient(as_cells(x).contiguous(), as_cells(upstream), sums)
    gradient = (TO_POINTS.T @ sums.sum(0).flatten(1)).view(*weight.shape[2:], weight.shape[1], len(weight))
    return gradient.movedim((-1, -2), (0, 1))


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, skip: Tensor | None, relu: bool) -> Tensor:
        # Detached, it is no view, so callers may change it in place.
        y = _convolved(x, in_panels(_by_points(weight), bias), skip, relu).detach()
        ctx.save_for_backward(x, weight, y if relu else None)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight, y), wanted = ctx.saved_tensors, ctx.needs_input_grad
        upstream = upstream if y is None else torch.ops.aten.threshold_backward(upstream, y, 0)
        upstream = upstream.movedim(1, -1).contiguous().movedim(-1, 1)
        reverse = weight.transpose(0, 1).flip(list(range(2, x.ndim)))
        return (
            _convolved(upstream, in_panels(_by_points(reverse)))[:, : x.shape[1]] if wanted[0] else None,
            _weight_gradient(x, upstream, weight) if wanted[1] else None,
            as_cells(upstream).flatten(0, 3).sum(0) if wanted[2] else None,
            upstream if wanted[3] else None,
            None,
        )
