"""A loss for each stage. Each is a mean over the pixels with a known disparity, given as (B, 1, H, W)."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, interpolate

from depthcli_stereo.matcher.refinement import Choice
from depthcli_stereo.matcher.volume import largest_disparity

SHARPNESS = 2
TRUSTED_ERROR = 1.5
"""Confidence is the chance of being within this many pixels."""


def sampled(truth: Tensor, size: tuple[int, ...]) -> Tensor:
    return interpolate(truth, size, mode="nearest-exact")


def _mean(errors: Tensor, known: Tensor) -> Tensor:
    return (errors * known).sum() / known.sum().clamp(min=1)


def volume_loss(logits: Tensor, truth: Tensor) -> Tensor:
    """Cross-entropy with four true disparities of each cell, each shared between the two levels around it."""
    _, height, width, levels = logits.shape
    truths = torch.pixel_unshuffle(sampled(truth, (2 * height, 2 * width)), 2).permute(0, 2, 3, 1)
    at = (largest_disparity(4 * levels) - 1 - truths) / 4
    below, surprise = at.floor().clamp(0, levels - 2), -logits.log_softmax(3)
    errors = torch.lerp(surprise.gather(3, below.long()), surprise.gather(3, below.long() + 1), at - below)
    return _mean(errors, (truths > 0) & (at >= 0))


def choice_loss(choice: Choice, truth: Tensor) -> Tensor:
    """The likelihood under a mixture of the candidates, with tails so heavy that outliers hardly pull."""
    truth = sampled(truth, choice.logits.shape[2:])
    closeness = (1 + SHARPNESS * (choice.candidates - truth).abs()) ** -2
    return _mean(-(choice.logits.softmax(1) * closeness).sum(1, keepdim=True).log(), truth > 0)


def trust_loss(trust: Tensor, disparity: Tensor, truth: Tensor) -> Tensor:
    is_right = ((disparity - truth).abs() < TRUSTED_ERROR).float()
    is_right, truth = (sampled(maps, trust.shape[2:]) for maps in (is_right, truth))
    return _mean(binary_cross_entropy_with_logits(trust, is_right, reduction="none"), truth > 0)
