"""Builds the cost volume, which scores every disparity at every pixel, and reads its peaks.

It holds correlations, so higher is better. Its last axis runs from the maximum disparity down, which is the order
of the right image's columns. `span` is the range of disparities that it covers, in pixels of the whole image.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from depthcli import correlate

BELOW_ZERO = 8
"""The search goes this many pixels past zero, so that far things are not at the volume's edge."""


def cost_volume(features: Tensor, span: int, stride: int, groups: int = 1) -> Tensor:
    """(B, h, groups, w, span / stride), from features at 1 / `stride` of the image's size."""
    return correlate(features, span // stride, BELOW_ZERO // stride, groups)


def largest_disparity(span: int) -> int:
    """That of the fine cost volume's first level. Each next one is 2 less; the logits start 1 lower, and step by 4."""
    return span - BELOW_ZERO - 2


def level_disparities(span: int, levels: Tensor) -> Tensor:
    return largest_disparity(span) - 1 - 4 * levels


def two_peaks(logits: Tensor, span: int) -> tuple[Tensor, Tensor]:
    """The two likeliest disparities and their probabilities, each (B, 2, h, w).

    The soft argmin (Kendall et al., 2017), a mean over all disparities, would lie between two surfaces, on neither.
    """
    probability = pad(logits.softmax(3), (1, 1))
    around, peaks, probabilities = torch.arange(3, device=logits.device), [], []
    for _ in range(2):
        cells = probability[..., 1:-1].argmax(3, keepdim=True) + around
        shares = probability.gather(3, cells) + 1e-9
        probabilities.append(shares.sum(3))
        peaks.append((shares * (cells - 1)).sum(3) / probabilities[-1])
        probability.scatter_(3, cells, 0)
    return level_disparities(span, torch.stack(peaks, dim=1)), torch.stack(probabilities, dim=1)
