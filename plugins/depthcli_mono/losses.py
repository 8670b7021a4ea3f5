"""Parts of losses in log depth."""

import torch
from torch import Tensor

from depthcli import Output, Recipe, Truth, depth_normal_loss


def log_errors(pred: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """ln(pred / target), zero where the target is unknown; each picture's mean of it; and the 0-or-1 mask."""
    known = (target > 0).float()
    errors = torch.log(pred / target.clamp(min=1e-6)) * known
    return errors, errors.sum((1, 2), keepdim=True) / known.sum((1, 2), keepdim=True).clamp(min=1), known


def normal_term(output: Output, truth: Truth, recipe: Recipe) -> Tensor:
    assert truth.normals is not None
    return depth_normal_loss(
        output.values, truth.values, truth.normals, truth.intrinsics, form=recipe.normal_form
    ).normal
