"""Finds how far the search must go. Most of the time goes with that range, and most pairs need a third of it."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from depthcli_stereo.matcher.volume import BELOW_ZERO, cost_volume

STEP = 4
"""Pixels from one disparity that is tried to the next."""
LEAST_LEAD, WITNESSES = 0.2, 2
"""A window's best cosine must lead all but its neighbours by this, and so many windows must reach a disparity."""
LEAST_CLEAR_SHARE = 0.05


def nearest_disparity(features: Tensor, span: int) -> float:
    """By block matching of half-size features, in windows of 24 pixels. It is `span` if few windows match clearly."""
    every_fourth_row = avg_pool2d(features, (1, 2), (4, 2))
    volume = cost_volume(every_fourth_row, span, STEP)[:, :, 0].movedim(3, 1)
    scores = avg_pool2d(volume, (3, 6), (1, 2), (1, 0)).movedim(1, 3)
    best, level = scores.max(3, keepdim=True)
    neighbours = (level + torch.arange(-1, 2, device=level.device)).clamp(0, span // STEP - 1)
    is_clear = best - scores.scatter_(3, neighbours, -1).amax(3, keepdim=True) > LEAST_LEAD
    if is_clear.float().mean() < LEAST_CLEAR_SHARE:
        return span
    disparities = span - BELOW_ZERO - STEP * (level + 1)
    return float((disparities * is_clear).flatten(1).topk(WITNESSES).values[:, -1].max())
