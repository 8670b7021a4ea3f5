"""Lets the cost volume's neighbouring cells share their evidence. Volumes are (B, C, h, w, D)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool2d

from depthcli import convolve, runs_natively
from depthcli_stereo.matcher.features import QUARTER, Features
from depthcli_stereo.matcher.layers import Activated, Merge, convolution
from depthcli_stereo.matcher.propagation import AxialSmoothing


def in_blocks(fine: Tensor) -> Tensor:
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

    def __init__(self, channels: int, context: int | None = None) -> None:
        super().__init__()
        self.from_picture = convolution(context, channels, 1, gain=0.3) if context else None
        self.from_rivals = convolution(channels, channels, 1, gain=0.1)

    def forward(self, volume: Tensor, context: Tensor | None = None) -> Tensor:
        logits = convolve(self.from_rivals, _maxima(volume.detach()))
        logits = logits if context is None else convolve(self.from_picture, context, logits)
        cells, weights = volume.permute(0, 2, 3, 4, 1), 2 * logits.sigmoid().permute(0, 2, 3, 1)[:, :, :, None]
        # Outside training it works in place, since a volume is large.
        return (cells * weights if cells.requires_grad else cells.mul_(weights)).permute(0, 4, 1, 2, 3)


def weighted_sum(volume: Tensor, weights: Tensor) -> Tensor:
    """(B, h, w, D): over the channels, by (B, C, h, w) weights."""
    cells, weights = volume.movedim(1, 4), weights.movedim(1, 3)[:, :, :, None]
    if runs_natively(volume):  # this reads the volume once, but its gradient is slow
        return (weights @ cells.mT)[:, :, :, 0]
    return (weights * cells).sum(4)


class Aggregation(nn.Module):
    """Cost aggregation by a 3-D hourglass, as in GC-Net (Kendall et al., 2017)."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.quarter_gate = Activated(8, 16, axes=3), CostVolumeExcitation(16, QUARTER)
        self.to_eighth = nn.Sequential(Activated(16, 32, 2, 2, axes=3), Activated(32, 32, axes=3))
        self.eighth_gate, self.spread = CostVolumeExcitation(32), AxialSmoothing(32)
        self.mix_eighth = Activated(32, 32, axes=3)
        self.merge_quarter, self.mix_quarter = Merge(32, 16, axes=3), Activated(16, 16, axes=3)
        self.score = convolution(QUARTER, 16, 1, gain=0.1)
        nn.init.normal_(self.score.get_parameter("bias"), std=0.5)

    def forward(self, fine: Tensor, features: Features) -> Tensor:
        """From a (B, H/2, W/2, span/2) cost volume to (B, H/4, W/4, span/4) logits."""
        quarter = self.quarter_gate(self.first(in_blocks(fine)), features.context[1])
        eighth = self.mix_eighth(self.spread(self.eighth_gate(self.to_eighth(quarter))))
        quarter = self.mix_quarter(self.merge_quarter(eighth, quarter))
        return weighted_sum(quarter, convolve(self.score, features.context[1]))
