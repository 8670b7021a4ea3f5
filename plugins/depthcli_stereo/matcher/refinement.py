"""Doubles a disparity map's size, twice.

Each pixel picks among a few candidates from around it, and corrects the one that it picks. Unlike
interpolation, that leaves no pixels floating between a thing and its background.
"""

from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import grid_sample, interpolate, pad

from depthcli import convolve
from depthcli_stereo.matcher.features import HALF, QUARTER
from depthcli_stereo.matcher.layers import Activated, Merge, Residual, convolution, joined, unshuffled
from depthcli_stereo.matcher.volume import largest_disparity

BEYOND_ANY_DISPARITY = 1e6


class Choice(NamedTuple):
    candidates: Tensor
    """(B, K, h, w) disparities."""
    logits: Tensor
    """(B, K, h, w)."""

    @torch.no_grad()
    def decide(self) -> Tensor:
        """(B, 1, h, w): the mean of the candidates that agree with the likeliest."""
        behind = self.logits - self.logits.amax(1, keepdim=True)
        likeliest = torch.add(self.candidates, behind.sign(), alpha=BEYOND_ANY_DISPARITY).amax(1, keepdim=True)
        weights = behind.exp_().mul_((self.candidates - likeliest).abs_().neg_().add_(2).clamp_(0, 1))
        return (weights * self.candidates).sum(1, keepdim=True) / weights.sum(1, keepdim=True)


def _largest_within(reach: int, maps: Tensor) -> Tensor:
    """Max pooling with a stride of 1. torch's is ten times slower on one channel."""
    wider = pad(maps, (reach,) * 4, "replicate")
    for dim in (2, 3):
        wider = reduce(torch.maximum, (wider.narrow(dim, start, maps.shape[dim]) for start in range(2 * reach + 1)))
    return wider


def _candidates(disparity: Tensor, *others: Tensor) -> Tensor:
    """(B, 4 + others, 2h, 2w): interpolated, copied, and the nearest and the farthest neighbour."""
    nearest, farthest = _largest_within(1, disparity), -_largest_within(1, -disparity)
    copied = interpolate(torch.cat([disparity, nearest, farthest, *others], dim=1), scale_factor=2.0)
    return torch.cat([interpolate(disparity, scale_factor=2.0, mode="bilinear"), copied], dim=1)


def _squashed(differences: Tensor) -> Tensor:
    """Keeps small differences as they are, and a jump of any height in bounds."""
    return differences / differences.abs().div_(3).add_(1)


def gradients(disparity: Tensor) -> Tensor:
    """(B, 2, h, w) backward differences, from which the network can tell a slanted surface from noise."""
    before = torch.cat([disparity[..., :1], disparity[..., :-1]], dim=3)
    above = torch.cat([disparity[:, :, :1], disparity[:, :, :-1]], dim=2)
    return _squashed(disparity - torch.cat([before, above], dim=1))


class ToHalfSize(nn.Module):
    """Judges candidates by the cost volume, and predicts the confidence of its result."""

    CANDIDATES = 6

    def __init__(self) -> None:
        super().__init__()
        self.gather = Activated(HALF + 4 * self.CANDIDATES + 3, 32, 1)
        self.first = Activated(32, 32)
        self.to_quarter, self.context = convolution(32, 48, 2, 2), convolution(QUARTER, 48, 1, gain=0.5)
        self.at_quarter = Activated(48, 48)
        self.to_eighth = nn.Sequential(Activated(48, 64, 2, 2), Residual(64))
        self.merge_quarter, self.mix_quarter = Merge(64, 48), Activated(48, 48)
        self.merge_half = Merge(48, 32)
        self.last = nn.Sequential(Activated(32, 32), convolution(32, 2 * self.CANDIDATES + 2, 1, gain=0.1))

    def forward(
        self, peaks: Tensor, probabilities: Tensor, cost_volume: Tensor, span: int, context: list[Tensor]
    ) -> tuple[Choice, Tensor]:
        """Returns the choice, and (B, 1, H/2, W/2) confidence logits.

        `peaks` and `probabilities` are (B, 2, H/4, W/4), and `cost_volume` is (B, H/2, W/2, span/2).
        """
        best, second = peaks.chunk(2, dim=1)
        candidates = _candidates(best, second, -_largest_within(3, -best))
        # A local cost-volume lookup, as in RAFT (Teed and Deng, 2020): (B, K, 3, H/2, W/2) scores.
        at = (largest_disparity(span) - candidates) / 2
        below = at.floor()
        taps = (below[:, :, None] + torch.arange(-1, 3, device=at.device)[:, None, None]).clamp_(0, span // 2 - 1)
        # Row by row, so that the part of the volume that is read stays in the cache.
        rows = cost_volume.mT.gather(2, taps.flatten(1, 2).long().transpose(1, 2))
        found = rows.transpose(1, 2).unflatten(1, (-1, 4))
        scores = torch.lerp(found[:, :, :3], found[:, :, 1:], (at - below)[:, :, None].to(found.dtype))

        smooth = candidates[:, :1]
        cues = _squashed(candidates[:, 1:] - smooth), gradients(smooth), interpolate(probabilities, scale_factor=2.0)
        half = self.first(self.gather(joined(context[0], 2 * scores.flatten(1, 2), *cues)))
        quarter = self.at_quarter(convolve(self.to_quarter, half, convolve(self.context, context[1]), relu=True))
        quarter = self.mix_quarter(self.merge_quarter(self.to_eighth(quarter), quarter))
        outputs = convolve(self.last[1], self.last[0](self.merge_half(quarter, half)), shuffle=1).float()
        corrections, logits, score_gain, confidence_logits = outputs.split([self.CANDIDATES] * 2 + [1, 1], dim=1)
        own_scores = scores[:, :, 1]
        return Choice(candidates + corrections, 2 * logits + 3 * (1 + score_gain) * own_scores), confidence_logits


class ToFullSize(nn.Module):
    """Judges candidates by the pixels themselves, so it also serves images that were matched smaller."""

    CANDIDATES = 4

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            Activated(4 * 11 + 3, 32, 1), Residual(32), convolution(32, 4 * 2 * self.CANDIDATES, 1, gain=0.1)
        )

    def forward(self, disparity: Tensor, confidence: Tensor, contrast: Tensor) -> Choice:
        """The maps are (B, 1, h, w). `contrast` is (2B, 3, 2h, 2w): the left images, then the right ones."""
        candidates, (left, right) = _candidates(disparity), contrast.chunk(2)
        height, width = left.shape[2:]
        columns = torch.arange(width, device=left.device, dtype=candidates.dtype)
        x = (columns - candidates).clamp_(columns[0], columns[-1]).mul_(2).add_(1).div_(width).sub_(1)
        y = (2 * torch.arange(height, device=left.device)[:, None] + 1) / height - 1
        grid = torch.stack([x, y.expand_as(x)], dim=4).flatten(1, 2)  # (B, K·height, width, 2)
        grey = left.mean(1, keepdim=True)
        warped = grid_sample(right.mean(1, keepdim=True), grid, align_corners=False)
        residuals = grey - warped.view_as(x)  # photometric: (B, K, height, width)
        gradient = pad(grey[..., 2:] - grey[..., :-2], (1, 1))
        # A damped step of Lucas and Kanade (1981) says which way the interpolated candidate is off.
        step = residuals[:, :1] * gradient / (0.5 + gradient * gradient)

        mismatch = residuals.abs()
        cues = left, mismatch, step, _squashed(candidates[:, 1:] - candidates[:, :1])
        gather, mix, last = self.layers
        mixed = mix(gather(joined(*map(unshuffled, cues), gradients(disparity), confidence)))
        corrections, logits = convolve(last, mixed, shuffle=2).float().chunk(2, dim=1)
        return Choice(candidates.add(corrections, alpha=0.5), (-0.5 * mismatch).add_(logits, alpha=2))
