"""Puts the stages together, for images of any size."""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, pad

from depthcli import InputSizing, ModelCard, Network, Output, Recipe, Size, Truth, UsageError, Views
from depthcli_stereo.matcher.aggregation import Aggregation
from depthcli_stereo.matcher.contrast import local_contrast
from depthcli_stereo.matcher.features import QUARTER, Encoder, Features
from depthcli_stereo.matcher.large import QUARTER as LARGE_QUARTER
from depthcli_stereo.matcher.large import LargeAggregation, LargeEncoder
from depthcli_stereo.matcher.losses import choice_loss, confidence_loss, correction_loss, sampled, volume_loss
from depthcli_stereo.matcher.refinement import Choice, FullSizeVote, ToFullSize, ToHalfSize
from depthcli_stereo.matcher.scouting import nearest_disparity
from depthcli_stereo.matcher.subpixel import SubpixelRefinement
from depthcli_stereo.matcher.volume import BELOW_ZERO, cost_volume, level_disparities, two_peaks

USUAL_PERCENT, MARGIN, LEAST_SCOUTED = 30, 1.3, 56
"""Scouting covers this much of the width, or this multiple of the pair's parallax if that is more. The search then
goes to that multiple of the nearest thing found, or to so many pixels."""
BAND, HALO = 96, 6
"""Rows of the smaller map."""
LEAST_SPAN = 32
FEWEST_COARSE_ROWS = 3
"""In training. For a volume of two rows, oneDNN's bfloat16 convolution returns garbage as its weights' gradient."""
LONGEST_MATCHED, LARGEST_COST_VOLUME = 1280, 2**29
"""Images are halved until their longer side, and their pixels times disparities, are within these."""
LONGEST_REFINED, MOST_REFINED = 4096, 6_500_000
"""Larger images are shrunk to this side and these pixels, which bounds the memory."""


def _rounded_up(length: int, multiple: int) -> int:
    return (length + multiple - 1) // multiple * multiple


def _halvings(width: int, height: int, max_disparity: int) -> int:
    if torch.compiler.is_exporting():  # a graph has one set of steps; `longest_exported` bounds its memory
        return 0
    cells = width * height * max_disparity
    excess = max(1, max(width, height) / LONGEST_MATCHED, math.cbrt(cells / LARGEST_COST_VOLUME))
    return math.ceil(math.log2(excess))


class Stereo(Network):
    bfloat16_safe = True
    convolves_natively = True
    longest_exported = LONGEST_MATCHED

    def __init__(self, max_disparity: int | None, despeckle: bool, subpixel: bool, large: bool) -> None:
        super().__init__()
        self.max_disparity, self.despeckle = max_disparity, despeckle
        self.multiple, quarter = (32, LARGE_QUARTER) if large else (8, QUARTER)
        self.encoder = LargeEncoder() if large else Encoder()
        self.aggregation = LargeAggregation() if large else Aggregation()
        self.to_half_size, self.to_full_size = ToHalfSize(quarter), ToFullSize()
        self.subpixel = SubpixelRefinement(quarter, large) if subpixel else None

    def step_mode(self) -> str:
        return "always the same"

    def amend_card(self, card: ModelCard) -> ModelCard:
        return replace(card, edges="despeckled" if self.despeckle else "soft")

    def input_sizing(self, trained: Size | None) -> InputSizing:
        return InputSizing(most_pixels=MOST_REFINED, longest=LONGEST_REFINED)

    def forward(self, views: Views) -> Output:
        assert views.right is not None
        height, width = views.image.shape[2:]
        both = torch.cat([views.image.contiguous(), views.right.contiguous()])
        limit = self.max_disparity and math.ceil(self.max_disparity * views.scale)
        percent = max(USUAL_PERCENT, round(100 * MARGIN * views.parallax))  # whole numbers, as exports need
        max_disparity = torch.sym_min(width, limit or width * percent // 100)
        scouts = not (limit or self.training or torch.compiler.is_exporting()) and max_disparity > LEAST_SCOUTED
        halvings = _halvings(width, height, 0 if scouts else max_disparity)
        pyramid, contrast, features = self._encode(both, halvings)
        if scouts:
            nearest = 2**halvings * nearest_disparity(features.fine, self._span(max_disparity // 2**halvings))
            scouted = math.ceil(MARGIN * max(nearest, views.parallax * width))
            max_disparity = min(max_disparity, max(LEAST_SCOUTED, scouted))
            if (needed := _halvings(width, height, max_disparity)) > halvings:
                pyramid, contrast, features = self._encode(both, halvings := needed)

        across, down = pyramid[0].shape[3] - width, pyramid[0].shape[2] - height
        images = pyramid.pop()
        logits, half, confidence_logits = self._match(features, max_disparity // 2**halvings)
        del features  # the stages that follow need the memory
        confidence = confidence_logits.detach().sigmoid()
        full = self.to_full_size(half.decide(), confidence, contrast)
        values = full.decide()
        values = matched = self.subpixel(values, confidence, images, contrast) if self.subpixel else values
        while pyramid:
            confidence = interpolate(confidence, scale_factor=2.0, mode="bilinear")
            values = self._doubled(2 * values, confidence, local_contrast(pyramid.pop()))

        confidence = interpolate(confidence, scale_factor=2.0, mode="bilinear")
        values, confidence = (pad(maps, (0, -across, 0, -down)) for maps in (values.clamp(0, limit), confidence))
        return Output(values, confidence, extras=(logits, *half, *full, matched, confidence_logits))

    def _span(self, max_disparity: int) -> int:
        return _rounded_up(torch.sym_max(LEAST_SPAN, max_disparity + BELOW_ZERO), self.multiple)

    def _encode(self, both: Tensor, halvings: int) -> tuple[list[Tensor], Tensor, Features]:
        """The padded images at each size, and the contrast and the features of the smallest."""
        if halvings and self.training:
            raise UsageError(f"stereo trains on crops of at most {LONGEST_MATCHED}×{LONGEST_MATCHED // 2} pixels.")
        down, across = (_rounded_up(side, self.multiple << halvings) - side for side in both.shape[2:])
        down = max(down, FEWEST_COARSE_ROWS * self.multiple - both.shape[2]) if self.training else down
        pyramid = [pad(both, (0, across, 0, down), "replicate")]
        for _ in range(halvings):
            pyramid.append(avg_pool2d(pyramid[-1], 2))
        contrast = local_contrast(pyramid[-1])
        return pyramid, contrast, self.encoder(pyramid[-1], contrast)

    def _doubled(self, disparity: Tensor, confidence: Tensor, contrast: Tensor) -> Tensor:
        """In bands, which bounds the memory."""
        bands = []
        for top in range(0, disparity.shape[2], BAND):
            first, last = max(0, top - HALO), top + BAND + HALO
            vote = self.to_full_size(
                disparity[:, :, first:last], confidence[:, :, first:last], contrast[:, :, 2 * first : 2 * last]
            )
            bands.append(vote.decide()[:, :, 2 * (top - first) : 2 * (top - first + BAND)])
        return torch.cat(bands, dim=2)

    def _match(self, features: Features, max_disparity: int) -> tuple[Tensor, Choice, Tensor]:
        """The cost volume's logits, the half-size choice and its confidence logits."""
        span = self._span(max_disparity)
        fine = cost_volume(features.fine, span, 2)[:, :, 0]
        logits = self.aggregation(fine, features).float()
        if self.max_disparity and not self.training:
            levels = torch.arange(span // 4, device=logits.device)
            logits = logits - 1e4 * (level_disparities(span, levels) > max_disparity + 4)
        peaks, probabilities = two_peaks(logits.detach(), span)
        return logits, *self.to_half_size(peaks, probabilities, fine, span, features.context)

    def loss(self, output: Output, truth: Truth, recipe: Recipe) -> dict[str, Tensor]:
        logits, *choices, matched, confidence_logits = output.extras
        half, full = Choice(*choices[:2]), FullSizeVote(*choices[2:]).choice()
        (width, height), (padded_height, padded_width) = recipe.size, full.logits.shape[2:]
        target = sampled(truth.values[:, None], (height, width))
        target = pad(target, (0, padded_width - width, 0, padded_height - height))
        losses = {
            "volume": volume_loss(logits, target),
            "half": choice_loss(half, target) / 2,
            "full": choice_loss(full, target) / 2,
            "confidence": confidence_loss(confidence_logits, matched, target) / 4,
        }
        return losses | {"subpixel": correction_loss(matched - target, target > 0)} if self.subpixel else losses
