"""Builds the cost volume, which scores every disparity at every pixel, and aggregates it.

It holds correlations, so higher is better. Its last axis runs from the maximum disparity down, which is the order
of the right image's columns. `span` is the range of disparities that it covers, in pixels of the whole image.
"""

from functools import reduce

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, softplus

from depthcli import convolve, correlate, runs_natively
from depthcli_stereo.matcher.features import EIGHTH, QUARTER, SIXTEENTH
from depthcli_stereo.matcher.layers import Activated, Merge, Residual, convolution

BELOW_ZERO = 8
"""The search goes this many pixels past zero, so that far things are not at the volume's edge."""
GROUPS, KEY = 8, 8
LONG_RUN = 128


def cost_volume(features: Tensor, span: int, stride: int, groups: int = 1) -> Tensor:
    """(B, h, groups, w, span / stride), from features at 1 / `stride` of the image's size."""
    return correlate(features, span // stride, BELOW_ZERO // stride, groups)


def _in_blocks(fine: Tensor) -> Tensor:
    """Each 2×2×2 block of a (B, 2h, 2w, 2D) volume becomes the channels of one cell, so none is lost."""
    blocks = fine.unflatten(3, (-1, 2)).unflatten(2, (-1, 2)).unflatten(1, (-1, 2)).permute(0, 1, 3, 5, 2, 4, 6)
    if runs_natively(fine):  # as one number, a pair is copied several times faster
        rows = torch.view_as_complex(blocks).unbind(4)
        blocks = torch.view_as_real(torch.stack([pairs for row in rows for pairs in row.unbind(4)], dim=4))
    return blocks.flatten(4).permute(0, 4, 1, 2, 3)


def _weighted(volume: Tensor, weights: Tensor) -> Tensor:
    """(B, C, h, w, D) times (B, C, h, w). Outside training it works in place, since a volume is large."""
    cells, weights = volume.permute(0, 2, 3, 4, 1), weights.permute(0, 2, 3, 1)[:, :, :, None]
    return (cells * weights if cells.requires_grad else cells.mul_(weights)).permute(0, 4, 1, 2, 3)


class AxialAttention(nn.Module):
    """Axial attention (Ho et al., 2019): averages along rows, then columns, as far as the image shows one surface.

    This is what carries a match from the edges of a plain wall to its middle.
    """

    def __init__(self, context: int, channels: int) -> None:
        super().__init__()
        self.guide = convolution(context, 2 * (1 + 2 * KEY), 1, gain=0.3)
        self.mix = convolution(channels, channels, 1, axes=3, gain=0.5)

    @staticmethod
    def _along_rows(cells: Tensor, guide: Tensor) -> Tensor:
        """`cells` is (B, h, w, D·C), and `guide` is (B, h, w, 1 + 2·KEY)."""
        barrier, query, key = guide.split([1, KEY, KEY], dim=3)
        distance = (softplus(barrier.float() - 2) + 0.01).cumsum(2)
        attention_logits = query @ key.mT - (distance - distance.mT).abs()  # (B, h, w, w)
        return attention_logits.softmax(3).to(cells.dtype) @ cells

    def forward(self, volume: Tensor, context: Tensor) -> Tensor:
        across, down = convolve(self.guide, context).permute(0, 2, 3, 1).chunk(2, dim=3)
        cells = self._along_rows(volume.permute(0, 2, 3, 4, 1).flatten(3), across)
        cells = self._along_rows(cells.transpose(1, 2), down.transpose(1, 2)).transpose(1, 2).contiguous()
        return convolve(self.mix, cells.unflatten(3, (-1, volume.shape[1])).permute(0, 4, 1, 2, 3), volume, relu=True)


class CostVolumeExcitation(nn.Module):
    """Guided cost-volume excitation (Bangunharcana et al., 2021), of a (B, C, h, w, D) volume.

    It weighs the channels by what the image shows there, and also by their maxima over the disparities.
    """

    def __init__(self, context: int, channels: int) -> None:
        super().__init__()
        self.from_picture = convolution(context, channels, 1, gain=0.3)
        self.from_rivals = convolution(channels, channels, 1, gain=0.1)

    def forward(self, volume: Tensor, context: Tensor) -> Tensor:
        cells = volume.permute(0, 2, 3, 4, 1)
        # In two steps, since a maximum is fast only across long runs of numbers.
        runs = cells.detach().unflatten(3, (-1, LONG_RUN // cells.shape[4])).flatten(4).amax(3)
        best = reduce(torch.maximum, runs.split(cells.shape[4], dim=3))
        weights = convolve(self.from_picture, context, convolve(self.from_rivals, best.permute(0, 3, 1, 2)))
        return _weighted(volume, 2 * weights.sigmoid())


class Aggregation(nn.Module):
    """Cost aggregation by a 3-D hourglass, as in GC-Net (Kendall et al., 2017)."""

    def __init__(self) -> None:
        super().__init__()
        self.first = Activated(8, 16, axes=3)
        self.to_eighth, self.coarse = convolution(16, 32, 2, 2, axes=3), convolution(GROUPS, 32, 1, axes=3)
        self.at_eighth = Activated(32, 32, axes=3)
        self.to_sixteenth = nn.Sequential(Activated(32, 48, 2, 2, axes=3), Activated(48, 48, axes=3))
        self.to_smallest = nn.Sequential(Activated(48, 64, 2, 2, axes=3), Residual(64, axes=3))
        self.merges = nn.ModuleList(Merge(coarse, fine, axes=3) for coarse, fine in ((64, 48), (48, 32), (32, 16)))
        self.mixes = nn.ModuleList(Activated(channels, channels, axes=3) for channels in (48, 32, 16))
        self.gates = nn.ModuleList(
            [CostVolumeExcitation(QUARTER, 16), CostVolumeExcitation(EIGHTH, 32), CostVolumeExcitation(SIXTEENTH, 48)]
        )
        self.spreads = nn.ModuleList([AxialAttention(SIXTEENTH, 48), AxialAttention(EIGHTH, 32)])
        self.score = convolution(QUARTER, 16, 1, gain=0.1)
        nn.init.normal_(self.score.get_parameter("bias"), std=0.5)

    def forward(self, fine: Tensor, coarse: Tensor, context: list[Tensor]) -> Tensor:
        """From cost volumes to (B, H/4, W/4, span/4) logits. In between, volumes are (B, C, h, w, D).

        `fine` is (B, H/2, W/2, span/2), and `coarse` is (B, H/8, GROUPS, W/8, span/8).
        """
        quarter = self.first(_in_blocks(fine))
        quarter = self.gates[0](quarter, context[1])
        coarse = coarse.permute(0, 1, 3, 4, 2).contiguous().permute(0, 4, 1, 2, 3)
        eighth = self.at_eighth(convolve(self.to_eighth, quarter, convolve(self.coarse, coarse), relu=True))
        eighth = self.gates[1](eighth, context[2])
        sixteenth = self.gates[2](self.to_sixteenth(eighth), context[3])

        sixteenth = self.mixes[0](self.spreads[0](self.merges[0](self.to_smallest(sixteenth), sixteenth), context[3]))
        eighth = self.mixes[1](self.spreads[1](self.merges[1](sixteenth, eighth), context[2]))
        quarter = self.merges[2](eighth, quarter)
        return _weighted(self.mixes[2](quarter), convolve(self.score, context[1])).permute(0, 2, 3, 4, 1).sum(4)


def largest_disparity(span: int) -> int:
    """That of the fine cost volume's first level. Each next one is 2 less; the logits start 1 lower, and step by 4."""
    return span - BELOW_ZERO - 2


def level_disparities(span: int, levels: Tensor) -> Tensor:
    return largest_disparity(span) - 1 - 4 * levels


def two_peaks(logits: Tensor, span: int) -> tuple[Tensor, Tensor]:
    """The two likeliest disparities and their probabilities, each (B, 2, h, w).

    The soft argmin (Kendall et al., 2017), a mean over all disparities, would lie between two surfaces, on neither.
    """
    probability = pad(logits.softmax(3), (1, 1))
    around, peaks, probabilities = torch.arange(3, device=logits.device), [], []
    for _ in range(2):
        cells = probability[..., 1:-1].argmax(3, keepdim=True) + around
        shares = probability.gather(3, cells) + 1e-9
        probabilities.append(shares.sum(3))
        peaks.append((shares * (cells - 1)).sum(3) / probabilities[-1])
        probability.scatter_(3, cells, 0)
    return level_disparities(span, torch.stack(peaks, dim=1)), torch.stack(probabilities, dim=1)
