"""A linear layer whose weights are far larger than the cache, trained on a small batch."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

from depthcli.ops.convolution import are_native
from depthcli.ops.layouts import PANEL


class WideLinear(nn.Linear):
    """In training on a CPU it stays in float32, since casting so many weights costs more than bfloat16 saves."""

    def forward(self, input: Tensor) -> Tensor:
        if not (input.is_cpu and self.training):
            return super().forward(input)
        with torch.autocast("cpu", enabled=False):
            x = input.to(self.weight.dtype)
            if self.in_features % PANEL or x.ndim != 2 or not len(x) or not are_native(x, self.weight):
                return super().forward(x)
            y: Tensor = _ThinProducts.apply(x, self.weight)
            return y if self.bias is None else y + self.bias


def _product(a: Tensor, b: Tensor) -> Tensor:
    y: Tensor = torch.ops.depthcli.thin_product(a, b.contiguous())
    return y


class _ThinProducts(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(weight, pad(x.T, (0, -len(x) % PANEL))).T[: len(x)].clone(memory_format=torch.contiguous_format)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (x, weight), wanted = ctx.saved_tensors, ctx.needs_input_grad
        by_outputs = upstream.T.contiguous()  # its rows are short, so they share no set of the cache
        return _product(by_outputs.T, weight) if wanted[0] else None, _product(by_outputs, x) if wanted[1] else None
