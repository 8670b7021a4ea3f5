"""Lets the cost volume's neighbouring cells share their evidence. Volumes are (B, C, h, w, D)."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool2d

from depthcli import convolve, runs_natively
from depthcli_stereo.matcher.features import EIGHTH, QUARTER, SIXTEENTH
from depthcli_stereo.matcher.layers import Activated, Merge, Residual, convolution
from depthcli_stereo.matcher.propagation import AxialAttention, AxialSmoothing

GROUPS = 8


def _in_blocks(fine: Tensor) -> Tensor:
    """Each 2×2×2 block of a (B, 2h, 2w, 2D) volume becomes the channels of one cell, so none is lost."""
    blocks = fine.unflatten(3, (-1, 2)).unflatten(2, (-1, 2)).unflatten(1, (-1, 2)).permute(0, 1, 3, 5, 2, 4, 6)
    if runs_natively(fine):  # as one number, a pair is copied several times faster
        rows = torch.view_as_complex(blocks).unbind(4)
        blocks = torch.view_as_real(torch.stack([pairs for row in rows for pairs in row.unbind(4)], dim=4))
    return blocks.flatten(4).permute(0, 4, 1, 2, 3)


def _maxima(volume: Tensor) -> Tensor:
    """(B, C, h, w), over the disparities."""
    if not runs_natively(volume):
        return volume.amax(4)
    # Unlike amax, pooling takes many channels at once.
    pixels = volume.movedim(1, 4).flatten(1, 2).movedim(3, 1)
    return max_pool2d(pixels, (1, volume.shape[4])).view(volume.shape[:4])


class CostVolumeExcitation(nn.Module):
    """Guided cost-volume excitation (Bangunharcana et al., 2021).

    It weighs the channels by their maxima over the disparities, and by what any context shows there.
    """

    def __init__(self, context: int | None, channels: int) -> None:
        super().__init__()
        self.from_picture = convolution(context, channels, 1, gain=0.3) if context else None
        self.from_rivals = convolution(channels, channels, 1, gain=0.1)

    def forward(self, volume: Tensor, context: Tensor | None = None) -> Tensor:
        logits = convolve(self.from_rivals, _maxima(volume.detach()))
        logits = logits if context is None else convolve(self.from_picture, context, logits)
        cells, weights = volume.permute(0, 2, 3, 4, 1), 2 * logits.sigmoid().permute(0, 2, 3, 1)[:, :, :, None]
        # Outside training it works in place, since a volume is large.
        return (cells * weights if cells.requires_grad else cells.mul_(weights)).permute(0, 4, 1, 2, 3)


class Aggregation(nn.Module):
    """Cost aggregation by a 3-D hourglass, as in GC-Net (Kendall et al., 2017)."""

    def __init__(self, deep: bool) -> None:
        super().__init__()
        self.deep, widths = deep, (64, 48, 32, 16) if deep else (32, 16)
        self.first = Activated(8, 16, axes=3)
        self.to_eighth, self.coarse = convolution(16, 32, 2, 2, axes=3), convolution(GROUPS, 32, 1, axes=3)
        self.at_eighth = Activated(32, 32, axes=3)
        if deep:
            self.to_sixteenth = nn.Sequential(Activated(32, 48, 2, 2, axes=3), Activated(48, 48, axes=3))
            self.to_smallest = nn.Sequential(Activated(48, 64, 2, 2, axes=3), Residual(64, axes=3))
        self.merges = nn.ModuleList(Merge(coarse, fine, axes=3) for coarse, fine in pairwise(widths))
        self.mixes = nn.ModuleList(Activated(channels, channels, axes=3) for channels in widths[-3:])
        gated = ((QUARTER, 16), (EIGHTH, 32), (SIXTEENTH, 48)) if deep else ((QUARTER, 16), (None, 32))
        self.gates = nn.ModuleList(CostVolumeExcitation(*channels) for channels in gated)
        self.spreads = nn.ModuleList(
            [AxialAttention(SIXTEENTH, 48), AxialAttention(EIGHTH, 32)] if deep else [AxialSmoothing(32)]
        )
        self.score = convolution(QUARTER, 16, 1, gain=0.1)
        nn.init.normal_(self.score.get_parameter("bias"), std=0.5)

    def forward(self, fine: Tensor, coarse: Tensor, context: list[Tensor]) -> Tensor:
        """From cost volumes to (B, H/4, W/4, span/4) logits.

        `fine` is (B, H/2, W/2, span/2), and `coarse` is (B, H/8, GROUPS, W/8, span/8).
        """
        quarter = self.gates[0](self.first(_in_blocks(fine)), context[1])
        coarse = coarse.permute(0, 1, 3, 4, 2).contiguous().permute(0, 4, 1, 2, 3)
        eighth = convolve(self.to_eighth, quarter, convolve(self.coarse, coarse), relu=True, inplace=True)
        eighth = self.at_eighth(eighth)
        eighth = self._deeper(eighth, context) if self.deep else self.spreads[0](self.gates[1](eighth))
        quarter = self.merges[-1](self.mixes[-2](eighth), quarter)
        cells, weights = self.mixes[-1](quarter).permute(0, 2, 3, 1, 4), convolve(self.score, context[1])
        return (weights.permute(0, 2, 3, 1)[:, :, :, None] @ cells)[:, :, :, 0]

    def _deeper(self, eighth: Tensor, context: list[Tensor]) -> Tensor:
        eighth = self.gates[1](eighth, context[2])
        sixteenth = self.gates[2](self.to_sixteenth(eighth), context[3])
        sixteenth = self.mixes[0](self.spreads[0](self.merges[0](self.to_smallest(sixteenth), sixteenth), context[3]))
        spread: Tensor = self.spreads[1](self.merges[1](sixteenth, eighth), context[2])
        return spread
