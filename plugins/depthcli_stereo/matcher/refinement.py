"""Doubles a disparity map's size, twice.

Each pixel picks among a few candidates from around it, and corrects the one that it picks. Unlike
interpolation, that leaves no pixels floating between a thing and its background.
"""

from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, pad, pixel_shuffle, pixel_unshuffle

from depthcli import convolve, fused
from depthcli_stereo.matcher.cues import along_rows, central_differences, columns_of, gradients, grey, joined, squashed
from depthcli_stereo.matcher.features import HALF
from depthcli_stereo.matcher.layers import Activated, Merge, Residual, convolution
from depthcli_stereo.matcher.volume import largest_disparity

BEYOND_ANY_DISPARITY = 1e6


class Choice(NamedTuple):
    candidates: Tensor
    """(B, K, h, w) disparities."""
    logits: Tensor
    """(B, K, h, w)."""

    def decide(self) -> Tensor:
        """(B, 1, h, w): the mean of the candidates that agree with the likeliest."""
        return _decided(self.candidates.detach(), self.logits.detach())


@fused
def _decided(candidates: Tensor, logits: Tensor) -> Tensor:
    behind = logits - logits.amax(1, keepdim=True)
    likeliest = (candidates + BEYOND_ANY_DISPARITY * behind.sign()).amax(1, keepdim=True)
    weights = behind.exp() * (2 - (candidates - likeliest).abs()).clamp(0, 1)
    return (weights * candidates).sum(1, keepdim=True) / weights.sum(1, keepdim=True)


def _largest_within(reach: int, maps: Tensor) -> Tensor:
    """Max pooling with a stride of 1. torch's is ten times slower on one channel."""
    wider = pad(maps, (reach,) * 4, "replicate")
    windows = [slice(start, start - 2 * reach or None) for start in range(2 * reach + 1)]
    wider = reduce(torch.maximum, (wider[:, :, window] for window in windows))
    return reduce(torch.maximum, (wider[..., window] for window in windows))


def _candidates(disparity: Tensor, *others: Tensor) -> Tensor:
    """(B, 4 + others, 2h, 2w): interpolated, copied, and the nearest and the farthest neighbour."""
    nearest, farthest = _largest_within(1, disparity), -_largest_within(1, -disparity)
    copied = interpolate(torch.cat([disparity, nearest, farthest, *others], dim=1), scale_factor=2.0)
    return torch.cat([interpolate(disparity, scale_factor=2.0, mode="bilinear"), copied], dim=1)


@fused
def _peak_candidates(peaks: Tensor, probabilities: Tensor) -> tuple[Tensor, Tensor]:
    best, second = peaks.split(1, dim=1)
    return _candidates(best, second, -_largest_within(3, -best)), interpolate(probabilities, scale_factor=2.0)


@fused
def _volume_cues(
    candidates: Tensor, probabilities: Tensor, volume: Tensor, context: Tensor, span: int
) -> tuple[Tensor, Tensor]:
    """The cues, and each candidate's own score. `volume` has its levels for channels."""
    # A local cost-volume lookup, as in RAFT (Teed and Deng, 2020): three scores around each candidate.
    at = (largest_disparity(span) - candidates) / 2
    below = at.floor()
    taps = torch.cat([level + tap for level in below.split(1, dim=1) for tap in range(-1, 3)], dim=1)
    found = volume.gather(1, taps.clamp(0, span // 2 - 1).to(torch.int64)).split(4, dim=1)
    shares = (at - below).to(volume.dtype).split(1, dim=1)
    scores = torch.cat([four[:, :3].lerp(four[:, 1:], share) for four, share in zip(found, shares, strict=True)], dim=1)

    smooth = candidates[:, :1]
    cues = squashed(candidates[:, 1:] - smooth), gradients(smooth), probabilities
    return joined(context, 2 * scores, *cues), scores[:, 1::3]


@fused
def _half_size_choice(candidates: Tensor, scores: Tensor, outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    corrections, logits, score_gain, confidence_logits = outputs.split([ToHalfSize.CANDIDATES] * 2 + [1, 1], dim=1)
    return candidates + corrections, 2 * logits + 3 * (1 + score_gain) * scores, confidence_logits


class ToHalfSize(nn.Module):
    """Judges candidates by the cost volume, and predicts the confidence of its result."""

    CANDIDATES = 6

    def __init__(self, quarter: int) -> None:
        """`quarter` is the channels at a quarter of the size, here and in the context."""
        super().__init__()
        self.gather = Activated(HALF + 4 * self.CANDIDATES + 3, 32, 1)
        self.first = Activated(32, 32)
        self.to_quarter, self.context = convolution(32, quarter, 2, 2), convolution(quarter, quarter, 1, gain=0.5)
        self.at_quarter = Activated(quarter, quarter)
        self.to_eighth = nn.Sequential(Activated(quarter, 64, 2, 2), Residual(64))
        self.merge_quarter, self.mix_quarter = Merge(64, quarter), Activated(quarter, quarter)
        self.merge_half = Merge(quarter, 32)
        self.last = nn.Sequential(Activated(32, 32), convolution(32, 2 * self.CANDIDATES + 2, 1, gain=0.1))

    def forward(
        self, peaks: Tensor, probabilities: Tensor, cost_volume: Tensor, span: int, context: list[Tensor]
    ) -> tuple[Choice, Tensor]:
        """Returns the choice, and (B, 1, H/2, W/2) confidence logits.

        `peaks` and `probabilities` are (B, 2, H/4, W/4), and `cost_volume` is (B, H/2, W/2, span/2).
        """
        candidates, probabilities = _peak_candidates(peaks, probabilities)
        cues, scores = _volume_cues(candidates, probabilities, cost_volume.movedim(3, 1), context[0], span)
        half = self.first(self.gather(cues))
        quarter = convolve(self.to_quarter, half, convolve(self.context, context[1]), relu=True, inplace=True)
        quarter = self.at_quarter(quarter)
        quarter = self.mix_quarter(self.merge_quarter(self.to_eighth(quarter), quarter))
        outputs = convolve(self.last[1], self.last[0](self.merge_half(quarter, half))).float()
        *choice, confidence_logits = _half_size_choice(candidates, scores, outputs)
        return Choice(*choice), confidence_logits


@fused
def _pixel_cues(
    disparity: Tensor, confidence: Tensor, left: Tensor, left_grey: Tensor, right_grey: Tensor, columns: Tensor,
    width: int,
) -> Tensor:  # fmt: skip
    candidates = _candidates(disparity)
    at = columns - candidates
    below = at.floor()
    warped = along_rows(right_grey, below, width).lerp(along_rows(right_grey, below + 1, width), at - below)
    residuals = left_grey - warped  # photometric
    is_inside = (columns * (width - 1 - columns)).clamp(max=1)
    gradient = is_inside * central_differences(left_grey)[0]
    # A damped step of Lucas and Kanade (1981) says which way the interpolated candidate is off.
    step = residuals[:, :1] * gradient / (0.5 + gradient * gradient)
    cues = torch.cat([left, residuals.abs(), step, squashed(candidates[:, 1:] - candidates[:, :1])], dim=1)
    return joined(pixel_unshuffle(cues, 2), gradients(disparity), confidence)


def _full_size_choice(disparity: Tensor, mismatch: Tensor, outputs: Tensor) -> tuple[Tensor, Tensor]:
    corrections, logits = pixel_shuffle(outputs, 2).split(ToFullSize.CANDIDATES, dim=1)
    return _candidates(disparity) + 0.5 * corrections, 2 * logits - 0.5 * pixel_shuffle(mismatch, 2)


@fused
def _full_size_decision(disparity: Tensor, mismatch: Tensor, outputs: Tensor) -> Tensor:
    return _decided(*_full_size_choice(disparity, mismatch, outputs))


class FullSizeVote(NamedTuple):
    """Half-size maps, from which a full-size choice follows. Only the loss needs that written out."""

    disparity: Tensor
    mismatch: Tensor
    outputs: Tensor

    def choice(self) -> Choice:
        return Choice(*_full_size_choice(*self))

    def decide(self) -> Tensor:
        return _full_size_decision(self.disparity, self.mismatch, self.outputs.detach())


class ToFullSize(nn.Module):
    """Judges candidates by the pixels themselves, so it also serves images that were matched smaller."""

    CANDIDATES = 4
    MISMATCH = slice(4 * 3, 4 * (3 + CANDIDATES))
    """The cues that say how badly each candidate matches."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            Activated(4 * 11 + 3, 32, 1), Residual(32), convolution(32, 4 * 2 * self.CANDIDATES, 1, gain=0.1)
        )

    def forward(self, disparity: Tensor, confidence: Tensor, contrast: Tensor) -> FullSizeVote:
        """The maps are (B, 1, h, w). `contrast` is (2B, 3, 2h, 2w): the left images, then the right ones."""
        left, (left_grey, right_grey) = contrast.chunk(2)[0], grey(contrast).chunk(2)
        cues = _pixel_cues(disparity, confidence, left, left_grey, right_grey, columns_of(left), left.shape[3])
        gather, mix, last = self.layers
        return FullSizeVote(disparity, cues[:, self.MISMATCH], convolve(last, mix(gather(cues))).float())
