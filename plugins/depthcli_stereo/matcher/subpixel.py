"""Corrects a full-size map by fractions of a pixel, from what still differs once the right image is warped by it."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import pixel_unshuffle

from depthcli import convolve, fused
from depthcli_stereo.matcher.contrast import local_contrast
from depthcli_stereo.matcher.cues import along_rows, central_differences, columns_of, gradients, grey, joined
from depthcli_stereo.matcher.layers import Activated, Merge, Residual, convolution

CUES, DAMPING = 4 * 11 + 1, 0.3


def warped(right: Tensor, disparity: Tensor) -> Tensor:
    """By Catmull-Rom splines along the rows. Linear interpolation would blur some pixels more than others."""
    return _along_splines(right, disparity, columns_of(right), right.shape[3])


@fused
def _along_splines(right: Tensor, disparity: Tensor, columns: Tensor, width: int) -> Tensor:
    at = columns - disparity
    below = at.floor()
    t = at - below
    a, b, c, d = (along_rows(right, below + tap, width) for tap in range(-1, 3))
    outer = t * (t - 1) / 2
    return (torch.lerp(b, c, t) + outer * torch.lerp(a - 2 * b + c, b - 2 * c + d, t)).clamp(min=0)


def _normal_equations(first: Tensor, second: Tensor) -> list[Tensor]:
    """Each pixel's terms in those of Lucas and Kanade (1981), bounded, and how badly it matches."""
    residual, (across, down) = first - second, central_differences(torch.lerp(first, second, 0.5))
    weight = 2 / (across * across + down * down + 4 * residual * residual + DAMPING)
    x, y, error = weight * across, weight * down, 4 * residual
    return [x * error, y * error, x * across, y * down, x * down, 2 * residual.abs()]


@fused
def _cues(disparity: Tensor, confidence: Tensor, contrast: Tensor, left: Tensor, right: Tensor) -> Tensor:
    cues = torch.cat([contrast / 2, gradients(5 * disparity), *_normal_equations(left, right)], dim=1)
    return joined(pixel_unshuffle(cues, 2), confidence)


def describe(disparity: Tensor, confidence: Tensor, images: Tensor, contrast: Tensor) -> Tensor:
    """(B, CUES, H/2, W/2), the size of `confidence`. `images` and `contrast` hold the left ones, then the right."""
    left, right = grey(images).chunk(2)
    # Warped first, so that beside an edge both views are contrasted with the same surroundings.
    views = local_contrast(left), local_contrast(warped(right, disparity))
    return _cues(disparity, confidence, contrast.chunk(2)[0], *views)


class SubpixelRefinement(nn.Module):
    """A U-Net stands in for Lucas and Kanade's window, so the evidence is summed over one surface, however plain."""

    def __init__(self, quarter: int, large: bool) -> None:
        super().__init__()
        last = 32 if large else 16
        self.at_half = nn.Sequential(Activated(CUES, 32, 1), Activated(32, 32))
        self.to_quarter = nn.Sequential(Activated(32, quarter, 2, 2), Activated(quarter, quarter))
        self.to_eighth = nn.Sequential(Activated(quarter, 64, 2, 2), Activated(64, 64))
        self.to_sixteenth = nn.Sequential(Activated(64, 64, 2, 2), Residual(64)) if large else None
        widths = (64, 64, quarter, 32) if large else (64, quarter, 32)
        self.merges = nn.ModuleList(Merge(coarse, fine) for coarse, fine in pairwise(widths))
        self.mixes = nn.ModuleList([Activated(64, 64), Activated(quarter, quarter), Activated(32, last)])
        self.last = convolution(last, 4, 1, gain=0.1)

    def forward(self, disparity: Tensor, confidence: Tensor, images: Tensor, contrast: Tensor) -> Tensor:
        return disparity + self.correction(describe(disparity, confidence, images, contrast))

    def correction(self, cues: Tensor) -> Tensor:
        half = self.at_half(cues)
        eighth = self.to_eighth(quarter := self.to_quarter(half))
        eighth = self.merges[0](self.to_sixteenth(eighth), eighth) if self.to_sixteenth else eighth
        quarter = self.merges[-2](self.mixes[0](eighth), quarter)
        half = self.merges[-1](self.mixes[1](quarter), half)
        return convolve(self.last, self.mixes[2](half), shuffle=2).float()
