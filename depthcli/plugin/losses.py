"""Loss terms, and the loss that suits each kind of prediction and label. Maps are (B, H, W), zero where invalid."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from depthcli.kinds import Kind
from depthcli.ops.functional import depth_normal_loss
from depthcli.plugin.recipe import Recipe
from depthcli.plugin.tensors import Output, Truth

NEAREST_DEPTH = 1e-3
GRADIENT_SCALES, GRADIENT_WEIGHT = 4, 0.5


class LossTerm(NamedTuple):
    """A sum over pixels, images or pairs, and how many. Split batches add up both before they divide."""

    sum: Tensor
    count: Tensor  # type: ignore[assignment]
    weight: float = 1

    @property
    def mean(self) -> Tensor:
        return self.sum / self.count.clamp(min=1)


Terms = Mapping[str, LossTerm | Tensor]
"""A bare tensor is short for a mean over the valid pixels of `truth.values`."""


def masked_loss(errors: Tensor, valid: Tensor, weight: float = 1) -> LossTerm:
    return LossTerm((errors * valid).sum(), valid.sum(), weight)


def image_means(values: Tensor, valid: Tensor) -> Tensor:
    """(B, 1, 1), over the valid pixels."""
    return (values * valid).sum((1, 2), keepdim=True) / valid.sum((1, 2), keepdim=True).clamp(min=1)


def log_errors(pred: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """ln(pred / target); each image's mean of it; and where it is valid."""
    valid = target > 0
    errors = torch.log(pred.clamp(min=NEAREST_DEPTH) / target.clamp(min=1e-6))
    return errors, image_means(errors, valid), valid


def fused_losses(output: Output, truth: Truth, recipe: Recipe) -> dict[str, LossTerm]:
    """The absolute error in metres, and the normal loss, for data with depth in metres."""
    if truth.normals is None:
        return {}
    fused = depth_normal_loss(output.values, truth.values, truth.normals, truth.intrinsics, form=recipe.normal_form)
    depths, normals = fused.counts
    return {
        "depth": LossTerm(fused.depth * depths, depths),
        "normal": LossTerm(fused.normal * normals, normals, recipe.normal_weight),
    }


def scale_invariant_loss(pred: Tensor, target: Tensor) -> LossTerm:
    """The absolute error of log depth, less each image's mean error (after Eigen et al., 2014)."""
    errors, means, valid = log_errors(pred, target)
    return masked_loss((errors - means).abs(), valid)


def affine_invariant_loss(
    pred: Tensor, target: Tensor, valid: Tensor, horizon: tuple[Tensor, Tensor] | None = None
) -> LossTerm:
    """The scale-and-shift-invariant loss with multi-scale gradient matching (Ranftl et al., 2022).

    Both maps are inverse depth. `horizon` is (B, 1, 1) twice: whether the target's value at infinity is known, and
    that value. Where it is, the prediction's shift is no longer free.
    """
    centred = [values - image_means(values, valid) for values in (pred, target)]
    spreads = [image_means(values.abs(), valid) for values in centred]
    valid = valid & (spreads[1] > 1e-3 * image_means(target, valid))  # a flat target has no scale
    if horizon is not None:
        known, infinity = horizon
        centred = [torch.where(known, a, b) for a, b in zip((pred, target - infinity), centred, strict=True)]
        spreads = [image_means(values.abs(), valid) for values in centred]
    errors = centred[0] / spreads[0].clamp(min=1e-6) - centred[1] / spreads[1].clamp(min=1e-6)
    total = (errors.abs() * valid).sum()
    for level in range(GRADIENT_SCALES):
        step = 2**level
        coarse, inside = errors[:, ::step, ::step], valid[:, ::step, ::step]
        across = coarse.diff(dim=2).abs() * (inside[:, :, 1:] & inside[:, :, :-1])
        down = coarse.diff(dim=1).abs() * (inside[:, 1:] & inside[:, :-1])
        total = total + GRADIENT_WEIGHT * step**2 * (across.sum() + down.sum())
    return LossTerm(total, valid.sum())


def _as_inverse(values: Tensor, kind: Kind) -> Tensor:
    return values if kind.grows_nearer else 1 / values.clamp(min=NEAREST_DEPTH)


def default_loss(output: Output, truth: Truth, recipe: Recipe) -> dict[str, LossTerm]:
    """A term for each kind of label, blind to whatever the label or the prediction does not know."""
    terms: dict[str, LossTerm] = {}
    for kind in Kind:
        if kind not in truth:
            continue
        target = truth[kind]
        match output.kind.shared_with(kind):
            case Kind.DISPARITY:
                terms[kind.value] = masked_loss(smooth_l1_loss(output.values, target, reduction="none"), target > 0)
            case Kind.DEPTH:
                terms |= fused_losses(output, truth, recipe)
            case Kind.RELATIVE:
                if kind == Kind.DEPTH:  # normals do not depend on the scale
                    terms |= fused_losses(output, truth, recipe)
                terms[kind.value] = scale_invariant_loss(output.values, target)
            case Kind.INVERSE:
                inverse = _as_inverse(output.values, output.kind), _as_inverse(target, kind)
                terms[kind.value] = affine_invariant_loss(*inverse, target > 0)
    return terms
