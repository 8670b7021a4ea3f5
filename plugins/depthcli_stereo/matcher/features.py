"""The features that are matched between the two images, and the context that guides the matching."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from depthcli import convolve, fused
from depthcli_stereo.matcher.cues import joined
from depthcli_stereo.matcher.layers import Activated, Merge, Residual, convolution

HALF, QUARTER, EIGHTH, SIXTEENTH = 32, 48, 64, 96
"""Channels, at each share of the image's size."""


def local_contrast(images: Tensor) -> Tensor:
    """(N, C, H, W): contrast with the surroundings. Exposure hardly changes it, and faint texture counts for much."""
    return _contrast(images, _surroundings(images))


def contrast_and_brightness(images: Tensor) -> Tensor:
    """(N, 6, H, W), which the encoder reads."""
    return _contrast_and_brightness(images, _surroundings(images))


def _surroundings(images: Tensor) -> Tensor:
    return interpolate(images, scale_factor=0.25, mode="bilinear", antialias=True)


@fused
def _contrast(images: Tensor, surroundings: Tensor) -> Tensor:
    # Plane by plane: for three channels on one thread torch picks a kernel that rounds differently, and the
    # choice between near-equal matches turns that last bit into whole pixels.
    planes = [interpolate(plane, scale_factor=4.0, mode="bilinear") for plane in surroundings.split(1, dim=1)]
    around = torch.cat(planes, dim=1)
    contrast = 50 * (images - around) / (around + 0.08)
    return 0.6 * contrast / (contrast * contrast + 1).sqrt().sqrt()


@fused
def _contrast_and_brightness(images: Tensor, surroundings: Tensor) -> Tensor:
    return joined(_contrast(images, surroundings), 2 * (images + 0.01).sqrt() - 1.3)


def _left_ones(both: Tensor) -> Tensor:
    """Split with the channels last, or the gradient comes back in a layout that is slow to add."""
    return both.permute(0, 2, 3, 1).chunk(2)[0].permute(0, 3, 1, 2)


class Features(NamedTuple):
    fine: Tensor
    """(2B, HALF, H/2, W/2). Like `coarse`, it holds the left images and then the right ones."""
    coarse: Tensor
    """(2B, EIGHTH, H/8, W/8)."""
    context: list[Tensor]
    """Of the left images: (B, C, H/s, W/s) for s of 2 and 4, and in a deep network 8 and 16."""


class Encoder(nn.Module):
    def __init__(self, deep: bool) -> None:
        super().__init__()
        self.deep = deep
        self.to_half = nn.Sequential(Activated(6, HALF, 4, 2), Activated(HALF, HALF))
        self.to_quarter = nn.Sequential(Activated(HALF, QUARTER, 2, 2), Activated(QUARTER, QUARTER))
        self.to_eighth = nn.Sequential(Activated(QUARTER, EIGHTH, 2, 2), Residual(EIGHTH))
        if deep:
            self.to_sixteenth = nn.Sequential(Activated(EIGHTH, SIXTEENTH, 2, 2), Residual(SIXTEENTH))
        self.fine, self.coarse = convolution(HALF, HALF), convolution(EIGHTH, EIGHTH, 1)
        if deep:  # in this order, since a run's optimiser state is stored by position
            self.merge_eighth, self.mix_eighth = Merge(SIXTEENTH, EIGHTH), Activated(EIGHTH, EIGHTH)
            self.merge_quarter = Merge(EIGHTH, QUARTER)
        self.mix_quarter = Activated(QUARTER, QUARTER)

    def forward(self, inputs: Tensor) -> Features:
        """From the `contrast_and_brightness` of the left images, and then of the right ones."""
        half = self.to_half(inputs)
        quarter = self.to_quarter(half)
        eighth = self.to_eighth(quarter)
        fine, coarse = convolve(self.fine, half), convolve(self.coarse, eighth)

        half, quarter, eighth = (_left_ones(both) for both in (half, quarter, eighth))
        if not self.deep:
            return Features(fine, coarse, [half, self.mix_quarter(quarter)])
        sixteenth = self.to_sixteenth(eighth)
        eighth = self.mix_eighth(self.merge_eighth(sixteenth, eighth))
        quarter = self.mix_quarter(self.merge_quarter(eighth, quarter))
        return Features(fine, coarse, [half, quarter, eighth, sixteenth])
