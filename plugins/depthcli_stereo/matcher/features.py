"""The features that are matched between the two images, and the context that guides the matching."""

from typing import NamedTuple

from torch import Tensor, nn
from torch.nn.functional import pixel_unshuffle

from depthcli import convolve, fused
from depthcli_stereo.matcher.cues import joined
from depthcli_stereo.matcher.layers import Activated, convolution

HALF = QUARTER = 32
"""Channels, at each share of the image's size."""
MATCHED = 16


class Features(NamedTuple):
    fine: Tensor
    """(2B, C, H/2, W/2), which are matched: the left images, and then the right ones."""
    context: list[Tensor]
    """Of the left images, at a half and a quarter of their size, and at any more halvings."""
    coarse: Tensor | None = None
    """The large network's: like `fine`, at an eighth of the size."""


def brightness(images: Tensor) -> Tensor:
    return 2 * (images + 0.01).sqrt() - 1.3


def left_ones(both: Tensor) -> Tensor:
    """Split with the channels last, or the gradient comes back in a layout that is slow to add."""
    return both.permute(0, 2, 3, 1).chunk(2)[0].permute(0, 3, 1, 2)


@fused
def _at_half_size(images: Tensor, contrast: Tensor) -> Tensor:
    """Sixteen channels, as Winograd needs: all the contrast, by space-to-depth, and the mean colours and grey."""
    colours = joined(*(block.mean(1, keepdim=True) for block in pixel_unshuffle(images, 2).split(4, dim=1)))
    return joined(pixel_unshuffle(contrast, 2), brightness(joined(colours, colours.mean(1, keepdim=True))))


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.to_half = nn.Sequential(Activated(16, HALF), Activated(HALF, HALF))
        self.fine = convolution(HALF, MATCHED)
        self.to_quarter = nn.Sequential(Activated(HALF, QUARTER, 2, 2), Activated(QUARTER, QUARTER))
        self.mix_quarter = Activated(QUARTER, QUARTER)

    def forward(self, images: Tensor, contrast: Tensor) -> Features:
        """Both are (2B, 3, H, W): the left images, then the right ones."""
        both = self.to_half(_at_half_size(images, contrast))
        half = left_ones(both)
        return Features(convolve(self.fine, both), [half, self.mix_quarter(self.to_quarter(half))])
