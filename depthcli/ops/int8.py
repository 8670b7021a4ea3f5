"""Frozen layers in 8-bit integers, for x86 processors."""

import ctypes
from typing import Any

import torch
from torch import Tensor

from depthcli.ops.backend import backend

INT8_GROUP = 64
"""Widths must be multiples of this, and attention heads exactly this."""


def int8_kernel() -> str | None:
    if (library := backend("cpu").library) is None:
        return None
    library.depthcli_int8_kernel.restype = ctypes.c_char_p
    name: bytes | None = library.depthcli_int8_kernel()
    return name.decode() if name else None


def _rows(x: Tensor) -> Tensor:
    return x.flatten(0, -2).float().contiguous()


class Int8Linear:
    """From float32 (…, inputs) to (…, outputs). Each output's weights, and each row of input, get their own scale."""

    def __init__(
        self, weight: Tensor, bias: Tensor, input_sizes: Tensor | None = None, input_means: Tensor | None = None
    ) -> None:
        """Where it is known, each input tends to lie within its size of its mean. The mean's part is then exact."""
        backend("cpu")
        weight = weight.detach().float().contiguous()
        means = torch.zeros(weight.shape[1]) if input_means is None else input_means
        self.bias = bias.detach().float() if input_means is None else torch.addmv(bias.detach().float(), weight, means)
        # Inputs with small weights tend to be large. Evening them out is SmoothQuant's idea (Xiao et al., 2023).
        gains = (weight * weight).mean(0).add(1e-12) ** 0.25
        if input_sizes is not None:
            gains /= input_sizes.add(1e-6).sqrt()
        self.gains, self.packed = torch.stack([gains, -means * gains]), torch.ops.depthcli.int8_pack(weight, gains)

    def __call__(
        self, x: Tensor, gelu: bool = False, norm: tuple[Tensor, float] | None = None,
        residual: tuple[Tensor, Tensor] | None = None,
    ) -> Tensor:  # fmt: skip
        """`norm` is a layer norm that comes first: its weight and bias, stacked, and its epsilon.

        With `residual`, a stream and a layer scale, the result is scaled and added to the stream.
        """
        skip, layer_scale = (_rows(residual[0]), residual[1]) if residual else (None, None)
        weights = self.gains, *self.packed, self.bias
        y = torch.ops.depthcli.int8_linear(_rows(x), *weights, gelu, *(norm or (None, 0)), skip, layer_scale)
        return y.view(*x.shape[:-1], -1)


class Int8LowRank(torch.autograd.Function):
    """`frozen(x) + x @ down.T @ up.T` for training LoRA, on (rows, inputs).

    The frozen weight's products are in int8 both ways, as in SwitchBack (Wortsman et al., 2023).
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, down: Tensor, up: Tensor, frozen: Int8Linear, transposed: Int8Linear) -> Tensor:
        narrow, ctx.transposed = x @ down.T, transposed
        ctx.save_for_backward(x, narrow, down, up)
        return frozen(x).addmm_(narrow, up.T).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, narrow, down, up = ctx.saved_tensors
        to_narrow = gradient @ up
        to_x = ctx.transposed(gradient).addmm_(to_narrow, down) if ctx.needs_input_grad[0] else None
        return to_x, to_narrow.T @ x, (narrow.T @ gradient).T, None, None


def int8_attention(qkv: Tensor, heads: int) -> Tensor:
    """Self-attention, from float32 (B, tokens, 3 · width) to (B, tokens, width)."""
    backend("cpu")
    return torch.ops.depthcli.int8_attention(qkv.contiguous(), heads)
