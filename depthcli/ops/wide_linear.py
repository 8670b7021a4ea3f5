"""A linear layer whose weights are far larger than the cache, trained on a small batch."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

from depthcli.ops.backend import are_native
from depthcli.ops.layouts import PANEL

Factors = tuple[Tensor, Tensor]
"""The gradient of a batch's outputs, and its inputs."""


class WideLinear(nn.Linear):
    """In training on a CPU it stays in float32, since casting so many weights costs more than bfloat16 saves."""

    factors: list[Factors] | None = None
    """While it is a list, backward passes add to it in place of the weight's gradient. See `FactoredGradient`."""

    def forward(self, input: Tensor) -> Tensor:
        if not (input.is_cpu and self.training):
            return super().forward(input)
        with torch.autocast("cpu", enabled=False):
            x = input.to(self.weight.dtype)
            if self.in_features % PANEL or x.ndim != 2 or not len(x) or not are_native(x, self.weight):
                return super().forward(x)
            y: Tensor = _ThinProducts.apply(x, self.weight, self.factors)
            return y if self.bias is None else y + self.bias


class FactoredGradient:
    """Keeps a layer's gradient as two thin matrices, in which form it takes no time to measure and to scale."""

    def __init__(self, layer: WideLinear) -> None:
        self.weight, self.factors = layer.weight, list[Factors]()
        layer.factors = self.factors

    def _joined(self) -> Factors:
        upstreams, inputs = zip(*self.factors, strict=True)
        return torch.cat(upstreams), torch.cat(inputs)

    def norm(self) -> Tensor:
        upstream, x = (factor.double() for factor in self._joined())
        return ((upstream @ upstream.T) * (x @ x.T)).sum().clamp(min=0).sqrt().float()

    def multiply_out(self, scale: Tensor) -> None:
        upstream, x = self._joined()
        gradient = _product((scale * upstream).T.contiguous(), x)
        self.weight.grad = gradient if self.weight.grad is None else gradient.add_(self.weight.grad)
        self.factors.clear()


def _product(a: Tensor, b: Tensor) -> Tensor:
    y: Tensor = torch.ops.depthcli.thin_product(a, b.contiguous())
    return y


class _ThinProducts(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, factors: list[Factors] | None) -> Tensor:
        ctx.factors = factors
        ctx.save_for_backward(x, weight)
        return _product(weight, pad(x.T, (0, -len(x) % PANEL))).T[: len(x)].clone(memory_format=torch.contiguous_format)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), wanted = ctx.saved_tensors, ctx.needs_input_grad
        by_outputs = upstream.T.contiguous()  # its rows are short, so they share no set of the cache
        is_factored = wanted[1] and ctx.factors is not None
        if is_factored:
            ctx.factors.append((upstream, x.detach()))
        return (
            _product(by_outputs.T, weight) if wanted[0] else None,
            _product(by_outputs, x) if wanted[1] and not is_factored else None,
            None,
        )
