"""A loss for each stage. Each is a mean over the pixels with a valid disparity, given as (B, 1, H, W)."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, interpolate

from depthcli_stereo.matcher.refinement import Choice
from depthcli_stereo.matcher.volume import largest_disparity

SHARPNESS = 2
CONFIDENT_ERROR = 1.5
"""Confidence is the probability of being within this many pixels."""


def sampled(truth: Tensor, size: tuple[int, ...]) -> Tensor:
    return interpolate(truth, size, mode="nearest-exact")


def _mean(errors: Tensor, valid: Tensor) -> Tensor:
    return (errors * valid).sum() / valid.sum().clamp(min=1)


def volume_loss(logits: Tensor, truth: Tensor) -> Tensor:
    """Cross-entropy with four true disparities of each cell, each shared between the two levels around it.

    `logits` is (B, H/4, W/4, levels).
    """
    _, height, width, levels = logits.shape
    truths = torch.pixel_unshuffle(sampled(truth, (2 * height, 2 * width)), 2).permute(0, 2, 3, 1)  # (B, h, w, 4)
    at = (largest_disparity(4 * levels) - 1 - truths) / 4
    below, nll = at.floor().clamp(0, levels - 2), -logits.log_softmax(3)
    errors = torch.lerp(nll.gather(3, below.long()), nll.gather(3, below.long() + 1), at - below)
    return _mean(errors, (truths > 0) & (at >= 0))


def choice_loss(choice: Choice, truth: Tensor) -> Tensor:
    """The negative log-likelihood under a mixture of the candidates, whose heavy tails damp outliers' gradients."""
    truth = sampled(truth, choice.logits.shape[2:])
    likelihoods = (1 + SHARPNESS * (choice.candidates - truth).abs()) ** -2
    return _mean(-(choice.logits.softmax(1) * likelihoods).sum(1, keepdim=True).log(), truth > 0)


def correction_loss(errors: Tensor, valid: Tensor) -> Tensor:
    """Half of `choice_loss`, for a single candidate."""
    return _mean((SHARPNESS * errors.abs()).log1p(), valid)


def confidence_loss(logits: Tensor, disparity: Tensor, truth: Tensor) -> Tensor:
    """`logits` is (B, 1, H/2, W/2), and `disparity` is (B, 1, H, W)."""
    is_right = ((disparity - truth).abs() < CONFIDENT_ERROR).float()
    is_right, truth = (sampled(maps, logits.shape[2:]) for maps in (is_right, truth))
    return _mean(binary_cross_entropy_with_logits(logits, is_right, reduction="none"), truth > 0)
