"""A convolution with its skip connection and ReLU: one native pass for float32 layers on a CPU, else torch's."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad, pixel_shuffle

from depthcli.ops.backend import are_native, runs_natively
from depthcli.ops.layouts import as_cells, by_outputs, empty_by_rows, in_panels, kept_panels
from depthcli.ops.space_to_depth import by_space_to_depth, fits_space_to_depth
from depthcli.ops.winograd import fits_winograd, winograd


def convolve(
    layer: Any, x: Tensor, skip: Tensor | None = None, relu: bool = False, shuffle: int = 0, inplace: bool = False
) -> Tensor:
    """`layer(x) + skip`, then any ReLU, for torch's 2-D and 3-D convolutions, transposed ones too.

    The result has its channels last in memory, as the next layer likes them. For a last layer of two axes, `shuffle`
    is the factor of a `pixel_shuffle`, which may be 1, and the result's rows are then contiguous instead.
    With `inplace`, the result may overwrite `skip`, which must then share no memory with `x`.
    """
    tensors = x, layer.weight, layer.bias, skip
    is_dense = layer.groups == 1 and set(layer.dilation) == {1} and not isinstance(layer.padding, str)
    is_plain = is_dense and layer.padding_mode == "zeros"
    if is_plain and not shuffle and are_native(*tensors) and fits_winograd(layer, x):
        return winograd(layer, x, skip, relu)
    if is_plain and runs_natively(*tensors):
        if not layer.transposed and (skip is None or not shuffle):
            return _direct(layer, x, skip, relu, shuffle, inplace)
        is_tiling = layer.kernel_size == layer.stride and not any(layer.padding + layer.output_padding)
        if layer.transposed and is_tiling and not shuffle:
            return _transposed(layer, x, skip, relu, inplace)
    is_stacked = is_dense and are_native(*tensors) and fits_space_to_depth(layer, x)
    y: Tensor = by_space_to_depth(layer, x) if is_stacked else layer(x)
    y = y if skip is None else y.add_(skip)
    y = y.relu_() if relu else y
    y = y.contiguous() if shuffle else y
    return pixel_shuffle(y, shuffle) if shuffle > 1 else y


def _by_outputs(weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor]:
    return in_panels(by_outputs(weight).flatten(0, -2), bias)


def _by_inputs(weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor]:
    return in_panels(weight.movedim(1, -1).flatten(1), bias)


def _result(shape: tuple[int, ...], skip: Tensor | None, inplace: bool) -> tuple[Tensor, Tensor | None]:
    """Room for the result, and the skip connection laid out like it."""
    layout = torch.channels_last if len(shape) == 4 else torch.channels_last_3d
    skip = None if skip is None else skip.expand(shape).contiguous(memory_format=layout)
    if inplace and skip is not None:
        return skip, skip
    return torch.empty(shape, dtype=torch.float32, device="cpu", memory_format=layout), skip


def _direct(layer: Any, x: Tensor, skip: Tensor | None, relu: bool, shuffle: int, inplace: bool) -> Tensor:
    if any(layer.padding):
        x = pad(x, [width for width in reversed(layer.padding) for _ in range(2)])
    windows = as_cells(x)
    for axis, (side, stride) in enumerate(zip(layer.kernel_size, layer.stride, strict=True), 1):
        windows = windows.unfold(axis, side, stride)
    if shuffle:
        height, width = windows.shape[1:3]
        y = empty_by_rows(x, layer.out_channels // shuffle**2, shuffle * height, shuffle * width)
        cells = as_cells(y).unfold(1, shuffle, shuffle).unfold(2, shuffle, shuffle)
    else:
        y, skip = _result((len(x), layer.out_channels, *windows.shape[1 : x.ndim - 1]), skip, inplace)
        cells = as_cells(y)
    added = None if skip is None else as_cells(skip)
    torch.ops.depthcli.strided_product(windows.movedim(4, -1), *kept_panels(layer, _by_outputs), added, relu, cells)
    return y


def _transposed(layer: Any, x: Tensor, skip: Tensor | None, relu: bool, inplace: bool) -> Tensor:
    def blocks(maps: Tensor) -> Tensor:
        cells = as_cells(maps)
        for axis, side in enumerate(layer.stride, 1):
            cells = cells.unfold(axis, side, side)
        return cells.movedim(4, -1)

    sides = (length * stride for length, stride in zip(x.shape[2:], layer.stride, strict=True))
    y, skip = _result((len(x), layer.out_channels, *sides), skip, inplace)
    added = None if skip is None else blocks(skip)
    torch.ops.depthcli.strided_product(as_cells(x), *kept_panels(layer, _by_inputs), added, relu, blocks(y))
    return y
