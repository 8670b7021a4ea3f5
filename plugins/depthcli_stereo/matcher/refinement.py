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
    """(B, K, h, w)."""

    @torch.no_grad()
    def decide(self) -> Tensor:
        """(B, 1, h, w): the mean of the candidates that agree with the likeliest."""
        likeliest = self.candidates.gather(1, self.logits.max(1, keepdim=True).indices)
        weights = self.logits.softmax(1) * (2 - (self.candidates - likeliest).abs()).clamp(0, 1)
        return (weights * self.candidates).sum(1, keepdim=True) / weights.sum(1, keepdim=True)


def _candidates(disparity: Tensor, *others: Tensor) -> Tensor:
    """(B, 4 + others, 2h, 2w): interpolated, copied, and the nearest and the farthest neighbour."""
    nearest, farthest = max_pool2d(disparity, 3, 1, 1), -max_pool2d(-disparity, 3, 1, 1)
    copied = interpolate(torch.cat([disparity, nearest, farthest, *others], dim=1), scale_factor=2.0)
    return torch.cat([interpolate(disparity, scale_factor=2.0, mode="bilinear"), copied], dim=1)


def _squashed(differences: Tensor) -> Tensor:
    """Keeps small differences as they are, and a jump of any height in bounds."""
    return differences / (1 + differences.abs() / 3)


def _gradients(disparity: Tensor) -> Tensor:
    """(B, 2, h, w) backward differences, from which the network can tell a slanted surface from noise."""
    before = torch.cat([disparity[..., :1], disparity[..., :-1]], dim=3)
    above = torch.cat([disparity[:, :, :1], disparity[:, :, :-1]], dim=2)
    return _squashed(disparity - torch.cat([before, above], dim=1))


class ToHalfSize(nn.Module):
    """Judges candidates by the cost volume, and predicts the confidence of its result."""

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
        self, peaks: Tensor, probabilities: Tensor, cost_volume: Tensor, span: int, context: list[Tensor]
    ) -> tuple[Choice, Tensor]:
        """Returns the choice, and (B, 1, H/2, W/2) confidence logits.

        `peaks` and `probabilities` are (B, 2, H/4, W/4), and `cost_volume` is (B, H/2, W/2, span/2).
        """
        best, second = peaks.chunk(2, dim=1)
        candidates = _candidates(best, second, -max_pool2d(-best, 7, 1, 3))
        # A local cost-volume lookup, as in RAFT (Teed and Deng, 2020): (B, H/2, W/2, K, 3) scores.
        at = ((largest_disparity(span) - candidates) / 2).permute(0, 2, 3, 1)[..., None]
        taps = at.floor().long() + torch.arange(-1, 3, device=at.device)
        found = cost_volume.gather(3, taps.flatten(3).clamp(0, span // 2 - 1)).unflatten(3, (-1, 4))
        scores = torch.lerp(found[..., :3], found[..., 1:], (at - at.floor()).to(found.dtype))

        smooth = candidates[:, :1]
        cues = _squashed(candidates[:, 1:] - smooth), _gradients(smooth), interpolate(probabilities, scale_factor=2.0)
        half = self.first(self.gather(joined(context[0], 2 * scores.flatten(3).permute(0, 3, 1, 2), *cues)))
        quarter = self.at_quarter(torch.relu_(self.to_quarter(half).add_(self.context(context[1]))))
        quarter = self.mix_quarter(self.merge_quarter(self.to_eighth(quarter), quarter))
        outputs = self.last(self.merge_half(quarter, half)).float().contiguous()
        corrections, logits, score_gain, confidence_logits = outputs.split([self.CANDIDATES] * 2 + [1, 1], dim=1)
        own_scores = scores[..., 1].permute(0, 3, 1, 2)
        return Choice(candidates + corrections, 2 * logits + 3 * (1 + score_gain) * own_scores), confidence_logits


class ToFullSize(nn.Module):
    """Judges candidates by the pixels themselves, so it also serves images that were matched smaller."""

    CANDIDATES = 4

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            activated(4 * 11 + 3, 32, 1), Residual(32), convolution(32, 4 * 2 * self.CANDIDATES, 1, gain=0.1)
        )

    def forward(self, disparity: Tensor, confidence: Tensor, contrast: Tensor) -> Choice:
        """The maps are (B, 1, h, w). `contrast` is (2B, 3, 2h, 2w): the left images, then the right ones."""
        candidates, (left, right) = _candidates(disparity), contrast.chunk(2)
        height, width = left.shape[2:]
        columns = torch.arange(width, device=left.device, dtype=candidates.dtype)
        x = (2 * (columns - candidates).clamp(columns[0], columns[-1]) + 1) / width - 1
        y = (2 * torch.arange(height, device=left.device)[:, None] + 1) / height - 1
        grid = torch.stack([x, y.expand_as(x)], dim=4).flatten(1, 2)  # (B, K·height, width, 2)
        grey = left.mean(1, keepdim=True)
        warped = grid_sample(right.mean(1, keepdim=True), grid, align_corners=False)
        residuals = grey - warped.view_as(x)  # photometric: (B, K, height, width)
        gradient = pad(grey[..., 2:] - grey[..., :-2], (1, 1))
        # A damped step of Lucas and Kanade (1981) says which way the interpolated candidate is off.
        step = residuals[:, :1] * gradient / (0.5 + gradient * gradient)

        cues = torch.cat([left, residuals.abs(), step, _squashed(candidates[:, 1:] - candidates[:, :1])], dim=1)
        outputs = self.layers(joined(pixel_unshuffle(cues, 2), _gradients(disparity), confidence))
        corrections, logits = pixel_shuffle(outputs.contiguous(), 2).float().chunk(2, dim=1)
        return Choice(candidates + corrections / 2, 2 * logits - residuals.abs() / 2)
