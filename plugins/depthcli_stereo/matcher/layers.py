"""Convolutions over images (two axes) and over cost volumes (three). None uses batch statistics."""

import torch
from torch import Tensor, nn

from depthcli import convolve

CONVOLUTIONS = {2: nn.Conv2d, 3: nn.Conv3d}
TRANSPOSED_CONVOLUTIONS = {2: nn.ConvTranspose2d, 3: nn.ConvTranspose3d}


def convolution(inputs: int, outputs: int, side: int = 3, stride: int = 1, axes: int = 2, gain: float = 1) -> nn.Module:
    layer = CONVOLUTIONS[axes](inputs, outputs, side, stride, (side - stride) // 2)
    nn.init.normal_(layer.weight, std=gain * (2 / (inputs * side**axes)) ** 0.5)
    nn.init.zeros_(layer.get_parameter("bias"))
    return layer


class Activated(nn.Sequential):
    """A convolution and a ReLU."""

    def __init__(self, inputs: int, outputs: int, side: int = 3, stride: int = 1, axes: int = 2) -> None:
        super().__init__(convolution(inputs, outputs, side, stride, axes))

    def forward(self, x: Tensor) -> Tensor:
        return convolve(self[0], x, relu=True)


class Residual(nn.Module):
    """A residual block (He et al., 2016)."""

    def __init__(self, channels: int, axes: int = 2) -> None:
        super().__init__()
        self.first = Activated(channels, channels, axes=axes)
        self.second = convolution(channels, channels, axes=axes, gain=0.3)

    def forward(self, x: Tensor) -> Tensor:
        return convolve(self.second, self.first(x), x, relu=True)


class Merge(nn.Module):
    """Upsamples a coarse map by a transposed convolution, and adds a fine one as a skip connection, in place."""

    def __init__(self, coarse: int, fine: int, axes: int = 2) -> None:
        super().__init__()
        self.enlarge = TRANSPOSED_CONVOLUTIONS[axes](coarse, fine, 2, 2, bias=False)
        with torch.no_grad():  # it starts as nearest-neighbour upsampling, with no checkerboard artefacts
            self.enlarge.weight[:] = torch.randn(coarse, fine, *[1] * axes) * (0.5 / coarse) ** 0.5

    def forward(self, coarse: Tensor, fine: Tensor) -> Tensor:
        return convolve(self.enlarge, coarse, fine, relu=True, inplace=True)
