"""3×3, 3×3×3 and 5×5 convolutions, and their gradients, by Winograd's F(6, 3) and F(6, 5) (Lavin and Gray, 2016)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from depthcli.ops.layouts import PANEL, as_cells, by_outputs, in_panels, kept_panels

ROOTS = {3: (2, 1 / 2, 1), 5: (2, 1 / 2, 3 / 4, 4 / 3)}
"""As in csrc/cpu/toom_cook.h."""


def _to_points(side: int) -> Tensor:
    """From a kernel's taps to a tile's points: its polynomial at each, over the point's distances to the others."""
    points = np.append(0, np.outer(ROOTS[side], (1, -1)))
    distances = (points[:, None] - points + np.eye(len(points))).prod(1, keepdims=True)
    along = np.vstack([np.vander(points, side, increasing=True) / distances, np.eye(side)[-1]])
    return torch.from_numpy(np.kron(along, along).astype(np.float32))


TO_POINTS = {side: _to_points(side) for side in (3, 5)}
CELLS_OF_A_PART, MOST_PARTS = 16_384, 32
"""The weights' gradient is summed in parts, which threads share out."""


def fits_winograd(layer: Any, x: Tensor) -> bool:
    steps = set(zip(layer.kernel_size, layer.stride, layer.padding, strict=True))
    keeps_size = steps == {(3, 1, 1)} or (steps == {(5, 1, 2)} and x.ndim == 4)
    fills_panels = layer.out_channels % PANEL == 0 == x.shape[4:].numel() * layer.in_channels % PANEL
    return keeps_size and fills_panels and not layer.transposed


def winograd(layer: Any, x: Tensor, skip: Tensor | None, relu: bool) -> Tensor:
    skip = None if skip is None else skip.expand(len(x), layer.out_channels, *x.shape[2:])
    if any(t is not None and t.requires_grad for t in (x, layer.weight, layer.bias, skip)):
        return differentiable(x, layer.weight, layer.bias, layer.padding[0], skip, relu)
    return _convolved(x, kept_panels(layer, _packed), layer.padding[0], skip, relu)


def differentiable(
    x: Tensor, weight: Tensor, bias: Tensor | None, padding: int, skip: Tensor | None = None, relu: bool = False
) -> Tensor:
    y: Tensor = _Differentiable.apply(x, weight, bias, skip, relu, padding)
    return y


def _packed(weight: Tensor, bias: Tensor | None = None, flipped: bool = False) -> tuple[Tensor, Tensor]:
    """Into panels first, while there is a quarter as much to move."""
    to_points = TO_POINTS[weight.shape[2]].flip(1) if flipped else TO_POINTS[weight.shape[2]]
    weight = weight.flip(4) if flipped and weight.ndim == 5 else weight
    panels, bias = in_panels(by_outputs(weight).flatten(2, -2).flatten(0, 1), bias)
    return torch.ops.depthcli.thin_product(to_points, panels.flatten(1)).view(-1, *panels.shape[1:]), bias


def _convolved(
    x: Tensor, panels: tuple[Tensor, Tensor], padding: int, skip: Tensor | None = None, relu: bool = False
) -> Tensor:
    added = None if skip is None else as_cells(skip).contiguous()
    y: Tensor = torch.ops.depthcli.winograd(as_cells(x).contiguous(), *panels, added, relu, padding)
    return (y if x.ndim == 5 else y[:, :, :, 0]).movedim(-1, 1)


def _weight_gradient(x: Tensor, upstream: Tensor, weight: Tensor, padding: int) -> Tensor:
    parts = min(MOST_PARTS, 2 + 2 * (x[:, 0].numel() // (2 * CELLS_OF_A_PART)))
    to_points = TO_POINTS[weight.shape[2]]
    sums = x.new_empty(parts, len(to_points), weight[0].numel() // to_points.shape[1], len(weight))
    torch.ops.depthcli.winograd_gradient(as_cells(x).contiguous(), as_cells(upstream), sums, padding)
    gradient: Tensor = torch.ops.depthcli.thin_product(to_points.T.repeat(1, parts), sums.flatten(2).flatten(0, 1))
    return gradient.view(*weight.shape[2:], weight.shape[1], len(weight)).movedim((-1, -2), (0, 1))


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, skip: Tensor | None, relu: bool, padding: int
    ) -> Tensor:
        # Detached, it is no view, so callers may change it in place.
        y = _convolved(x, _packed(weight, bias), padding, skip, relu).detach()
        ctx.padding = padding
        ctx.save_for_backward(x, weight, y if relu else None)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight, y), wanted = ctx.saved_tensors, ctx.needs_input_grad
        upstream = upstream if y is None else torch.ops.aten.threshold_backward(upstream, y, 0)
        upstream = upstream.movedim(1, -1).contiguous().movedim(-1, 1)
        reverse = weight.transpose(0, 1)
        return (
            _convolved(upstream, _packed(reverse, flipped=True), weight.shape[2] - 1 - ctx.padding)[:, : x.shape[1]]
            if wanted[0]
            else None,
            _weight_gradient(x, upstream, weight, ctx.padding) if wanted[1] else None,
            as_cells(upstream).flatten(0, 3).sum(0) if wanted[2] else None,
            upstream if wanted[3] else None,
            None,
            None,
        )
