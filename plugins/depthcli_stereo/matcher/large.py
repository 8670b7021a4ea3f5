"""The encoder and the aggregation of `--large`, which go down to a sixteenth and a thirty-second of the size."""

from torch import Tensor, nn

from depthcli import convolve
from depthcli_stereo.matcher.aggregation import CostVolumeExcitation, in_blocks, weighted_sum
from depthcli_stereo.matcher.cues import joined
from depthcli_stereo.matcher.features import HALF, Features, brightness, left_ones
from depthcli_stereo.matcher.layers import Activated, Merge, Residual, convolution
from depthcli_stereo.matcher.propagation import AxialAttention
from depthcli_stereo.matcher.volume import cost_volume

QUARTER, EIGHTH, SIXTEENTH = 48, 64, 96
GROUPS = 8


class LargeEncoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.to_half = nn.Sequential(Activated(6, HALF, 4, 2), Activated(HALF, HALF))
        self.to_quarter = nn.Sequential(Activated(HALF, QUARTER, 2, 2), Activated(QUARTER, QUARTER))
        self.to_eighth = nn.Sequential(Activated(QUARTER, EIGHTH, 2, 2), Residual(EIGHTH))
        self.to_sixteenth = nn.Sequential(Activated(EIGHTH, SIXTEENTH, 2, 2), Residual(SIXTEENTH))
        self.fine, self.coarse = convolution(HALF, HALF), convolution(EIGHTH, EIGHTH, 1)
        self.merge_eighth, self.mix_eighth = Merge(SIXTEENTH, EIGHTH), Activated(EIGHTH, EIGHTH)
        self.merge_quarter, self.mix_quarter = Merge(EIGHTH, QUARTER), Activated(QUARTER, QUARTER)

    def forward(self, images: Tensor, contrast: Tensor) -> Features:
        """Both are (2B, 3, H, W): the left images, then the right ones."""
        half = self.to_half(joined(contrast, brightness(images)))
        quarter = self.to_quarter(half)
        eighth = self.to_eighth(quarter)
        fine, coarse = convolve(self.fine, half), convolve(self.coarse, eighth)

        half, quarter, eighth = (left_ones(both) for both in (half, quarter, eighth))
        sixteenth = self.to_sixteenth(eighth)
        eighth = self.mix_eighth(self.merge_eighth(sixteenth, eighth))
        quarter = self.mix_quarter(self.merge_quarter(eighth, quarter))
        return Features(fine, [half, quarter, eighth, sixteenth], coarse)


class LargeAggregation(nn.Module):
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
            [CostVolumeExcitation(16, QUARTER), CostVolumeExcitation(32, EIGHTH), CostVolumeExcitation(48, SIXTEENTH)]
        )
        self.spreads = nn.ModuleList([AxialAttention(SIXTEENTH, 48), AxialAttention(EIGHTH, 32)])
        self.score = convolution(QUARTER, 16, 1, gain=0.1)
        nn.init.normal_(self.score.get_parameter("bias"), std=0.5)

    def forward(self, fine: Tensor, features: Features) -> Tensor:
        assert features.coarse is not None
        context, quarter = features.context, self.gates[0](self.first(in_blocks(fine)), features.context[1])
        coarse = cost_volume(features.coarse, 2 * fine.shape[3], 8, GROUPS)
        coarse = coarse.permute(0, 1, 3, 4, 2).contiguous().permute(0, 4, 1, 2, 3)
        eighth = self.at_eighth(convolve(self.to_eighth, quarter, convolve(self.coarse, coarse), relu=True))
        eighth = self.gates[1](eighth, context[2])
        sixteenth = self.gates[2](self.to_sixteenth(eighth), context[3])

        sixteenth = self.mixes[0](self.spreads[0](self.merges[0](self.to_smallest(sixteenth), sixteenth), context[3]))
        eighth = self.mixes[1](self.spreads[1](self.merges[1](sixteenth, eighth), context[2]))
        return weighted_sum(self.mixes[2](self.merges[2](eighth, quarter)), convolve(self.score, context[1]))
