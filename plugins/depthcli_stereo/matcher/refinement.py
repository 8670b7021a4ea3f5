"""Doubles a disparity map's size, twice.

Each pixel picks among a few candidates from around it, and corrects the one that it picks. Unlike
interpolation, that leaves no pixels floating between a thing and its background.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import grid_sample, interpolate, max_pool2d, pad, pixel_shuffle, pixel_unshuffle

from depthcli_stereo.matcher.features import HALF, QUARTER
from depthcli_stereo.matcher.layers import Merge, Residual, activated, convolution, joined
from depthcli_stereo.matcher.volume import largest_disparity


class Choice(NamedTuple):
    candidates: Tensor
    """(B, K, h, w) disparities."""
    logits: Tensor

    @torch.no_grad()
    def decide(self) -> Tensor:
        """(B, 1, h, w): the mean of the candidates that agree with the likeliest."""
        likeliest = self.candidates.gather(1, self.logits.max(1, keepdim=True).indices)
        weights = self.logits.softmax(1) * (2 - (self.candidates - likeliest).abs()).clamp(0, 1)
        return (weights * self.candidates).sum(1, keepdim=True) / weights.sum(1, keepdim=True)


def _candidates(disparity: Tensor, *others: Tensor) -> Tensor:
    """At twice the size: interpolated, copied, and the nearest and the farthest neighbour."""
    nearest, farthest = max_pool2d(disparity, 3, 1, 1), -max_pool2d(-disparity, 3, 1, 1)
    copied = interpolate(torch.cat([disparity, nearest, farthest, *others], dim=1), scale_factor=2.0)
    return torch.cat([interpolate(disparity, scale_factor=2.0, mode="bilinear"), copied], dim=1)


def _squashed(differences: Tensor) -> Tensor:
    """Keeps small differences as they are, and a jump of any height in bounds."""
    return differences / (1 + differences.abs() / 3)


def _bends(disparity: Tensor) -> Tensor:
    """Steps to the left and upper neighbours, from which the network can tell a slope from noise."""
    before = torch.cat([disparity[..., :1], disparity[..., :-1]], dim=3)
    above = torch.cat([disparity[:, :, :1], disparity[:, :, :-1]], dim=2)
    return _squashed(disparity - torch.cat([before, above], dim=1))


class ToHalfSize(nn.Module):
    """Judges candidates by the learned matches. It also says how far its result can be trusted."""

    CANDIDATES = 6

    def __init__(self) -> None:
        super().__init__()
        self.gather = activated(HALF + 4 * self.CANDIDATES + 3, 32, 1)
        self.first = activated(32, 32)
        self.to_quarter, self.context = convolution(32, 48, 2, 2), convolution(QUARTER, 48, 1, gain=0.5)
        self.at_quarter = activated(48, 48)
        self.to_eighth = nn.Sequential(activated(48, 64, 2, 2), Residual(64))
        self.merge_quarter, self.mix_quarter = Merge(64, 48), activated(48, 48)
        self.merge_half = Merge(48, 32)
        self.last = nn.Sequential(activated(32, 32), convolution(32, 2 * self.CANDIDATES + 2, 1, gain=0.1))

    def forward(
        self, peaks: Tensor, masses: Tensor, matches: Tensor, span: int, context: list[Tensor]
    ) -> tuple[Choice, Tensor]:
        best, second = peaks.chunk(2, dim=1)
        candidates = _candidates(best, second, -max_pool2d(-best, 7, 1, 3))
        at = ((largest_disparity(span) - candidates) / 2).permute(0, 2, 3, 1)[..., None]
        taps = at.floor().long() + torch.arange(-1, 3, device=at.device)
        found = matches.gather(3, taps.flatten(3).clamp(0, span // 2 - 1)).unflatten(3, (-1, 4))
        scores = torch.lerp(found[..., :3], found[..., 1:], (at - at.floor()).to(found.dtype))

        smooth = candidates[:, :1]
        hints = _squashed(candidates[:, 1:] - smooth), _bends(smooth), interpolate(masses, scale_factor=2.0)
        half = self.first(self.gather(joined(context[0], 2 * scores.flatten(3).permute(0, 3, 1, 2), *hints)))
        quarter = self.at_quarter(torch.relu_(self.to_quarter(half).add_(self.context(context[1]))))
        quarter = self.mix_quarter(self.merge_quarter(self.to_eighth(quarter), quarter))
        verdict = self.last(self.merge_half(quarter, half)).float().contiguous()
        corrections, leanings, reliance, trust = verdict.split([self.CANDIDATES, self.CANDIDATES, 1, 1], dim=1)
        own_scores = scores[..., 1].permute(0, 3, 1, 2)
        return Choice(candidates + corrections, 2 * leanings + 3 * (1 + reliance) * own_scores), trust


class ToFullSize(nn.Module):
    """Judges candidates by the pixels themselves, so it also serves pictures that were matched smaller."""

    CANDIDATES = 4

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            activated(4 * 11 + 3, 32, 1), Residual(32), convolution(32, 4 * 2 * self.CANDIDATES, 1, gain=0.1)
        )

    def forward(self, disparity: Tensor, confidence: Tensor, details: Tensor) -> Choice:
        """`details` is of the left pictures and then the right ones, at twice the size of `disparity`."""
        candidates, (left, right) = _candidates(disparity), details.chunk(2)
        height, width = left.shape[2:]
        columns = torch.arange(width, device=left.device, dtype=candidates.dtype)
        x = (2 * (columns - candidates).clamp(columns[0], columns[-1]) + 1) / width - 1
        y = (2 * torch.arange(height, device=left.device)[:, None] + 1) / height - 1
        grid = torch.stack([x, y.expand_as(x)], dim=4).flatten(1, 2)
        grey = left.mean(1, keepdim=True)
        warped = grid_sample(right.mean(1, keepdim=True), grid, align_corners=False)
        residuals = grey - warped.view_as(x)
        slope = pad(grey[..., 2:] - grey[..., :-2], (1, 1))
        pull = residuals[:, :1] * slope / (0.5 + slope * slope)  # which way a smooth guess is off

        hints = torch.cat([left, residuals.abs(), pull, _squashed(candidates[:, 1:] - candidates[:, :1])], dim=1)
        verdict = self.layers(joined(pixel_unshuffle(hints, 2), _bends(disparity), confidence))
        corrections, leanings = pixel_shuffle(verdict.contiguous(), 2).float().chunk(2, dim=1)
        return Choice(candidates + corrections / 2, 2 * leanings - residuals.abs() / 2)
