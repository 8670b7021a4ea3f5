"""Corrects a full-size map by fractions of a pixel, from what still differs once the right image is warped by it."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from depthcli import convolve
from depthcli_stereo.matcher.features import local_contrast
from depthcli_stereo.matcher.layers import Activated, Merge, Residual, convolution, joined, unshuffled
from depthcli_stereo.matcher.refinement import gradients

CUES, DAMPING = 4 * 11 + 1, 0.3


def warped(right: Tensor, disparity: Tensor) -> Tensor:
    """By Catmull-Rom splines along the rows. Linear interpolation would blur some pixels more than others."""
    width = right.shape[3]
    at = torch.arange(width, device=right.device) - disparity
    below = at.floor()
    t = at - below
    a, b, c, d = (right.gather(3, (below + tap).clamp_(0, width - 1).long().expand_as(right)) for tap in range(-1, 3))
    outer = t * (t - 1) / 2
    return torch.lerp(b, c, t) + outer * torch.lerp(a - 2 * b + c, b - 2 * c + d, t)


def _normal_equations(first: Tensor, second: Tensor) -> list[Tensor]:
    """Each pixel's terms in those of Lucas and Kanade (1981), bounded, and how badly it matches."""
    residual, both = first - second, pad(torch.lerp(first, second, 0.5), (1, 1, 1, 1), "replicate")
    across, down = both[..., 1:-1, 2:] - both[..., 1:-1, :-2], both[..., 2:, 1:-1] - both[..., :-2, 1:-1]
    weight = 2 / (across * across).addcmul_(down, down).addcmul_(residual, residual, value=4).add_(DAMPING)
    x, y, error = weight * across, weight * down, 4 * residual
    return [x * error, y * error, x * across, y * down, x * down, 2 * residual.abs()]


def describe(disparity: Tensor, confidence: Tensor, images: Tensor, contrast: Tensor) -> Tensor:
    """(B, CUES, H/2, W/2), the size of `confidence`. `images` and `contrast` hold the left ones, then the right."""
    left, right = images.mean(1, keepdim=True).chunk(2)
    # Warped first, so that beside an edge both views are contrasted with the same surroundings.
    terms = _normal_equations(local_contrast(left), local_contrast(warped(right, disparity).clamp_(min=0)))
    cues = contrast.chunk(2)[0] / 2, gradients(5 * disparity), *terms
    return joined(*map(unshuffled, cues), confidence)


class SubpixelRefinement(nn.Module):
    """A U-Net stands in for Lucas and Kanade's window, so the evidence is summed over one surface, however plain."""

    def __init__(self) -> None:
        super().__init__()
        self.at_half = nn.Sequential(Activated(CUES, 32, 1), Activated(32, 32))
        self.to_quarter = nn.Sequential(Activated(32, 48, 2, 2), Activated(48, 48))
        self.to_eighth = nn.Sequential(Activated(48, 64, 2, 2), Activated(64, 64))
        self.to_sixteenth = nn.Sequential(Activated(64, 64, 2, 2), Residual(64))
        self.merges = nn.ModuleList(Merge(coarse, fine) for coarse, fine in ((64, 64), (64, 48), (48, 32)))
        self.mixes = nn.ModuleList(Activated(channels, channels) for channels in (64, 48, 32))
        self.last = convolution(32, 4, 1, gain=0.1)

    def forward(self, disparity: Tensor, confidence: Tensor, images: Tensor, contrast: Tensor) -> Tensor:
        return disparity + self.correction(describe(disparity, confidence, images, contrast))

    def correction(self, cues: Tensor) -> Tensor:
        half = self.at_half(cues)
        eighth = self.to_eighth(quarter := self.to_quarter(half))
        x = self.to_sixteenth(eighth)
        for merge, mix, skip in zip(self.merges, self.mixes, (eighth, quarter, half), strict=True):
            x = mix(merge(x, skip))
        return convolve(self.last, x, shuffle=2).float()
