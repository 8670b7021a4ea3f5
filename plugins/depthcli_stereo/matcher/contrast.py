"""Local contrast normalisation, by which the views are compared."""

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from depthcli import fused


def local_contrast(images: Tensor) -> Tensor:
    """(N, C, H, W): contrast with the surroundings. Exposure hardly changes it, and faint texture counts for much."""
    return _contrast(images, interpolate(images, scale_factor=0.25, mode="bilinear", antialias=True))


@fused
def _contrast(images: Tensor, surroundings: Tensor) -> Tensor:
    # Plane by plane: for three channels on one thread torch picks a kernel that rounds differently, and the
    # choice between near-equal matches turns that last bit into whole pixels.
    planes = [interpolate(plane, scale_factor=4.0, mode="bilinear") for plane in surroundings.split(1, dim=1)]
    around = torch.cat(planes, dim=1)
    contrast = 50 * (images - around) / (around + 0.08)
    return 0.6 * contrast / (contrast * contrast + 1).sqrt().sqrt()
