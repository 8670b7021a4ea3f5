"""A transformers depth model between its own pre- and post-processing."""

import math
from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor, nn

from depthcli import InputSizing, Kind, ModelCard, Network, Output, Size, Unavailable, Views, reading
from depthcli_hub.loading import from_config, kind_of, load_pretrained, to_config
from depthcli_hub.processing import processing_for

USUAL_DEPTH, FARTHEST = 2.5, 100.0
NYU_PIXELS, KITTI_PIXELS, MOST_PIXELS = 640 * 480, 1216 * 352, 2048 * 1536
CALIBRATION_RATE = 1000
"""Two numbers that start far from right must learn much faster than the pretrained weights."""


class HubNetwork(Network):
    size_multiple = 1

    def __init__(self, source: str | None, output: str | None, metres: bool, blueprint: str | None) -> None:
        super().__init__()
        if not source:
            raise Unavailable("Name the model after a colon: hf:OWNER/MODEL or hf:FOLDER.")
        self.model, settings = from_config(blueprint) if blueprint else load_pretrained(source)
        with reading(source, "a transformers depth model"):
            self.processing = processing_for(self.model.config, settings)
        self.own_kind = output or kind_of(self.model.config)
        self.calibration = nn.Parameter(torch.tensor([0.0, -2.0])) if metres else None
        self.source, self.settings = source, settings
        if metres:
            self.unit: Tensor
            self.register_buffer("unit", torch.tensor(1.0 if self.own_kind == "depth" else math.nan))

    def amend_card(self, card: ModelCard) -> ModelCard:
        if self.calibration is None:
            return replace(card, kind=Kind(self.own_kind), exportable=False)
        options = card.options | {"blueprint": to_config(self.model, self.settings)}
        return replace(card, kind=Kind.DEPTH, options=options, exportable=False)

    def input_sizing(self, trained: Size | None) -> InputSizing:
        """A family that does not resize for itself gets no more pixels than it was trained on."""
        if trained:
            return super().input_sizing(trained)
        own = KITTI_PIXELS if "kitti" in self.source.lower() else NYU_PIXELS
        return InputSizing(most_pixels=MOST_PIXELS if self.processing.resizes else own)

    def forward(self, views: Views) -> Output:
        output = self.processing.after(self.model(pixel_values=self.processing.before(views)), views)
        if self.calibration is None:
            return output
        return Output(self._in_metres(output.values.float(), self.calibration, views.zoom[:, 0]), focal=output.focal)

    def _in_metres(self, values: Tensor, calibration: Tensor, zoom: Tensor) -> Tensor:
        if self.unit.isnan():  # models' units differ by orders of magnitude, so the first batch sets it
            self.unit.copy_(values.detach().abs().mean().clamp(min=1e-12))
        scale, shift = calibration.exp()
        values = values / self.unit * scale
        if self.own_kind == "inverse":
            return USUAL_DEPTH * zoom / (values.clamp(min=0) + shift + USUAL_DEPTH / FARTHEST)
        if self.own_kind == "relative":
            values = values * USUAL_DEPTH
        # Depth Pro has already followed the focal length.
        return values if self.own_kind == "depth" and self.model.config.model_type == "depth_pro" else values * zoom

    def rate_groups(self) -> Iterable[tuple[Iterable[nn.Parameter], float]]:
        return [(self.model.parameters(), 1), (self.parameters(recurse=False), CALIBRATION_RATE)]
