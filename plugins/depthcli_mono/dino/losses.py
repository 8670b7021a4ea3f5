"""What each kind of label teaches `dino`. Maps are (B, H, W)."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, relu

from depthcli import (
    LossTerm,
    Output,
    Recipe,
    Truth,
    affine_invariant_loss,
    fused_losses,
    image_means,
    log_errors,
    masked_loss,
    resize_maps,
    scale_invariant_loss,
)

SCALE_WEIGHT, SHAPE_WEIGHT, RELATIVE_WEIGHT = 0.35, 1.5, 0.8
WEIGHTS = {"inverse": 0.6, "sky": 0.5, "sky_rank": 0.03, "subject_rank": 0.3, "scale_prior": 0.003}
USUAL_LOG_DEPTH = 1.0
LEAST_SKY = 0.01
"""With this share of sky, an image shows which value of its label is infinitely far."""
SURELY_NEAR = 0.1
"""Inverse depth above this share of an image's largest is not sky."""
SKY_MARGIN, SUBJECT_MARGIN = 3.0, 0.1
"""In log depth."""
SUBJECT_REACHES = (4, 12)
"""Rows between a pixel of the subject and the background that it is ranked against."""


def _sky_labels(truth: Truth) -> tuple[Tensor, Tensor]:
    """Where there is sky, and where that is known: from masks, and from what other labels show to be near."""
    near = truth.values > 0
    for key in ("relative", "foreground"):
        if key in truth:
            near = near | (truth[key] > 0)
    for key in ("inverse", "disparity"):
        if key in truth:
            near = near | (truth[key] > SURELY_NEAR * truth[key].amax((1, 2), keepdim=True))
    if "sky" not in truth:
        return torch.zeros_like(near), near
    return truth["sky"] > 0, near | (truth["sky"] >= 0)


def _inverse_loss(depth: Tensor, target: Tensor, sky: Tensor | None) -> LossTerm:
    """The sky fixes the label's shift, which teaches depth that is true up to scale."""
    valid = target > 0
    if sky is None:
        return affine_invariant_loss(1 / depth, target, valid)
    sky = sky & valid & (target < SURELY_NEAR * target.amax((1, 2), keepdim=True))
    horizon = image_means(sky, valid) > LEAST_SKY, image_means(target, sky)
    return affine_invariant_loss(1 / depth, target, valid, horizon)


def _subject_ranking(log_depth: Tensor, foreground: Tensor) -> LossTerm:
    """A subject is nearer than what shows above it. Below it there may be ground, which is nearer still."""
    terms = []
    for reach in SUBJECT_REACHES:
        above, below = slice(None, -reach), slice(reach, None)
        pairs = (foreground[:, below] > 0) & (foreground[:, above] == 0) & (foreground[:, above].cummax(1).values <= 0)
        terms.append(masked_loss(relu(SUBJECT_MARGIN + log_depth[:, below] - log_depth[:, above]), pairs))
    return LossTerm(terms[0].sum + terms[1].sum, terms[0].count + terms[1].count)


def mixed_losses(output: Output, truth: Truth, recipe: Recipe) -> dict[str, LossTerm]:
    depth, terms = output.values, fused_losses(output, truth, recipe)
    if terms:  # mostly the error that is left without each image's mean: shape is what generalises
        errors, means, valid = log_errors(depth, truth.values)
        terms["depth"] = masked_loss(SCALE_WEIGHT * errors.abs() + SHAPE_WEIGHT * (errors - means).abs(), valid)
    is_sky, sky_known = _sky_labels(truth)
    seen_sky = is_sky if "sky" in truth else None
    if output.extras:
        logits = resize_maps(output.extras[0][:, 0], (depth.shape[2], depth.shape[1]))
        terms["sky"] = masked_loss(
            binary_cross_entropy_with_logits(logits, is_sky.float(), reduction="none"), sky_known
        )
        seen_sky = torch.where(sky_known, is_sky, logits > 0)

    targets = [truth[key] for key in ("inverse", "disparity") if key in truth]
    if "relative" in truth:  # as inverse depth too, for the gradient matching that keeps outlines sharp
        terms["relative"] = scale_invariant_loss(depth, truth["relative"])._replace(weight=RELATIVE_WEIGHT)
        targets.append(torch.where(truth["relative"] > 0, 1 / truth["relative"], 0))
    if targets:
        terms["inverse"] = _inverse_loss(depth, torch.stack(targets).amax(0), seen_sky)
    if "foreground" in truth:
        terms["subject_rank"] = _subject_ranking(depth.log(), truth["foreground"])
    if "sky" in truth:
        ground = image_means(depth.log(), ~is_sky).detach()
        terms["sky_rank"] = masked_loss(relu(SKY_MARGIN + ground - depth.log()), is_sky)
    if truth.fields.keys() - {"depth", "normals"}:  # without it, the scale of images with no metres drifts off
        drift = -(1 / depth).mean((1, 2)).log() - USUAL_LOG_DEPTH
        terms["scale_prior"] = masked_loss(drift.square(), ~(truth.values > 0).flatten(1).any(1))
    return {name: term._replace(weight=WEIGHTS.get(name, term.weight)) for name, term in terms.items()}
