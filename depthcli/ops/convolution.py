"""A convolution with its skip connection and ReLU: one native pass for frozen float32 layers on a CPU, else torch's."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad, pixel_shuffle
from torch.utils.weak import WeakIdKeyDictionary

from depthcli.ops.backend import backend

PANEL = 16
TO_POINTS = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]
"""24 times the matrix G of Winograd's F(4, 3)."""
_packed = WeakIdKeyDictionary()


def runs_natively(*tensors: Tensor | None) -> bool:
    """Whether the native layers take these: float32 on a CPU, with no gradient, autocast or tracing."""
    is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing()  # type: ignore[attr-defined]
    return (
        not (is_traced or torch.is_autocast_enabled("cpu"))
        and all(t.is_cpu and t.dtype == torch.float32 and not t.requires_grad for t in tensors if t is not None)
        and backend("cpu").library is not None
    )


def convolve(layer: Any, x: Tensor, skip: Tensor | None = None, relu: bool = False, shuffle: int = 0) -> Tensor:
    """`layer(x) + skip`, then any ReLU, for torch's 2-D and 3-D convolutions, transposed ones too.

    The result has its channels last in memory, as the next layer likes them. For a last layer of two axes, `shuffle`
    is the factor of a `pixel_shuffle`, which may be 1, and the result's rows are then contiguous instead.
    """
    is_plain = layer.groups == 1 and set(layer.dilation) == {1} and layer.padding_mode == "zeros"
    if is_plain and not isinstance(layer.padding, str) and runs_natively(x, layer.weight, layer.bias, skip):
        shapes = set(zip(layer.kernel_size, layer.stride, layer.padding, layer.output_padding, strict=True))
        fits_winograd = layer.out_channels % PANEL == 0 == x.shape[4:].numel() * layer.in_channels % PANEL
        if layer.transposed:
            if not shuffle and all(side == stride and not (cut or extra) for side, stride, cut, extra in shapes):
                return _transposed(layer, x, skip, relu)
        elif shapes == {(3, 1, 1, 0)} and fits_winograd and not shuffle:
            return _winograd(layer, x, skip, relu)
        elif skip is None or not shuffle:
            return _direct(layer, x, skip, relu, shuffle)
    y: Tensor = layer(x) if skip is None else layer(x).add_(skip)
    y = y.relu_() if relu else y
    y = y.contiguous() if shuffle else y
    return pixel_shuffle(y, shuffle) if shuffle > 1 else y


def _panels(layer: Any, as_matrix: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
    """The weights and the bias as csrc/cpu/layers.h takes them. `as_matrix` gives (…, inputs, outputs)."""
    versions = as_matrix, *(t._version for t in (layer.weight, layer.bias) if t is not None and not t.is_inference())
    if (found := _packed.get(layer.weight)) is None or found[0] != versions:
        matrix = as_matrix(layer.weight)
        bias = torch.zeros(layer.out_channels) if layer.bias is None else layer.bias.detach()
        matrix, bias = (pad(t, (0, -t.shape[-1] % PANEL)) for t in (matrix, bias.repeat(matrix.shape[-1] // len(bias))))
        found = _packed[layer.weight] = versions, matrix.unflatten(-1, (-1, PANEL)).transpose(-2, -3).contiguous(), bias
    return found[1], found[2]


def _cells(maps: Tensor) -> Tensor:
    """A view of (B, h, w, levels, C); an image has one level."""
    return maps.movedim(1, -1) if maps.ndim == 5 else maps.movedim(1, -1)[:, :, :, None]


def _by_points(weight: Tensor) -> Tensor:
    to_points = torch.tensor(TO_POINTS, dtype=torch.float32) / 24
    return (torch.kron(to_points, to_points) @ _by_outputs(weight).reshape(9, -1)).view(36, -1, len(weight))


def _by_outputs(weight: Tensor) -> Tensor:
    return weight.movedim(1, -1).flatten(1).T


def _by_inputs(weight: Tensor) -> Tensor:
    return weight.movedim(1, -1).flatten(1)


def _winograd(layer: Any, x: Tensor, skip: Tensor | None, relu: bool) -> Tensor:
    added = None if skip is None else _cells(skip).contiguous()
    y: Tensor = torch.ops.depthcli.winograd(_cells(x).contiguous(), *_panels(layer, _by_points), added, relu)
    return (y if x.ndim == 5 else y[:, :, :, 0]).movedim(-1, 1)


def _result(shape: tuple[int, ...], skip: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Room for the result, and the skip connection laid out like it."""
    layout = torch.channels_last if len(shape) == 4 else torch.channels_last_3d
    y = torch.empty(shape, dtype=torch.float32, device="cpu", memory_format=layout)
    return y, None if skip is None else skip.expand(shape).contiguous(memory_format=layout)


def _direct(layer: Any, x: Tensor, skip: Tensor | None, relu: bool, shuffle: int) -> Tensor:
    if any(layer.padding):
        x = pad(x, [width for width in reversed(layer.padding) for _ in range(2)])
    windows = _cells(x)
    for axis, (side, stride) in enumerate(zip(layer.kernel_size, layer.stride, strict=True), 1):
        windows = windows.unfold(axis, side, stride)
    if shuffle:
        # Rows of all the channels take turns. Whole planes tend to lie a power of two apart, and thrash the cache.
        batch, height, width = windows.shape[:3]
        y = x.new_empty(batch, shuffle * height, layer.out_channels // shuffle**2, shuffle * width).transpose(1, 2)
        cells = _cells(y).unfold(1, shuffle, shuffle).unfold(2, shuffle, shuffle)
    else:
        y, skip = _result((len(x), layer.out_channels, *windows.shape[1 : x.ndim - 1]), skip)
        cells = _cells(y)
    added = None if skip is None else _cells(skip)
    torch.ops.depthcli.strided_product(windows.movedim(4, -1), *_panels(layer, _by_outputs), added, relu, cells)
    return y


def _transposed(layer: Any, x: Tensor, skip: Tensor | None, relu: bool) -> Tensor:
    def blocks(maps: Tensor) -> Tensor:
        cells = _cells(maps)
        for axis, side in enumerate(layer.stride, 1):
            cells = cells.unfold(axis, side, side)
        return cells.movedim(4, -1)

    sides = (length * stride for length, stride in zip(x.shape[2:], layer.stride, strict=True))
    y, skip = _result((len(x), layer.out_channels, *sides), skip)
    added = None if skip is None else blocks(skip)
    torch.ops.depthcli.strided_product(_cells(x), *_panels(layer, _by_inputs), added, relu, blocks(y))
    return y
