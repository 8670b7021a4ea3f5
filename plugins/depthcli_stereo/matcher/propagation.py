"""Carries matches along whole rows and columns of a (B, C, h, w, D) volume, as from a plain wall's edges inward."""

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from depthcli import convolve
from depthcli_stereo.matcher.layers import convolution

KEY = 8
FARTHEST = 30
"""Weights go no lower than e to minus this, since subnormal numbers are slow."""


def _step_length(barrier: Tensor) -> Tensor:
    return softplus(barrier.float() - 2) + 0.01


def _as_volume(cells: Tensor, like: Tensor) -> Tensor:
    batch, channels, height, width, _ = like.shape
    return cells.reshape(batch, height, width, -1, channels).permute(0, 4, 1, 2, 3)


class AxialSmoothing(nn.Module):
    """Averages along rows, then columns, with weights that decay exponentially at learned rates."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.barriers = nn.Parameter(torch.zeros(2))
        self.mix = convolution(channels, channels, 1, axes=3, gain=0.5)

    def forward(self, volume: Tensor) -> Tensor:
        cells = volume.permute(0, 2, 3, 4, 1).flatten(3)
        for barrier in self.barriers:
            distance = _step_length(barrier) * torch.arange(cells.shape[-2], device=cells.device)
            weights = (-(distance - distance[:, None]).abs()).clamp(min=-FARTHEST).softmax(1)
            cells = (weights.to(cells.dtype) @ cells).flatten(2)
        return convolve(self.mix, _as_volume(cells, volume), volume, relu=True, inplace=True)


class AxialAttention(nn.Module):
    """Axial attention (Ho et al., 2019): averages along rows, then columns, as far as the image shows one surface."""

    def __init__(self, context: int, channels: int) -> None:
        super().__init__()
        self.guide = convolution(context, 2 * (1 + 2 * KEY), 1, gain=0.3)
        self.mix = convolution(channels, channels, 1, axes=3, gain=0.5)

    @staticmethod
    def _along_rows(cells: Tensor, guide: Tensor) -> Tensor:
        """`cells` is (B, h, w, D·C), and `guide` is (B, h, w, 1 + 2·KEY)."""
        barrier, query, key = guide.split([1, KEY, KEY], dim=3)
        distance = _step_length(barrier).cumsum(2)
        attention_logits = query @ key.mT - (distance - distance.mT).abs()  # (B, h, w, w)
        return attention_logits.softmax(3).to(cells.dtype) @ cells

    def forward(self, volume: Tensor, context: Tensor) -> Tensor:
        across, down = convolve(self.guide, context).permute(0, 2, 3, 1).chunk(2, dim=3)
        cells = self._along_rows(volume.permute(0, 2, 3, 4, 1).flatten(3), across)
        cells = self._along_rows(cells.transpose(1, 2), down.transpose(1, 2)).transpose(1, 2)
        return convolve(self.mix, _as_volume(cells.contiguous(), volume), volume, relu=True)
