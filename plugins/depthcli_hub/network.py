"""A transformers depth model between its own pre- and post-processing."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from depthcli import Network, Unavailable, Views, reading
from depthcli_hub.loading import from_blueprint, kind_of, load_pretrained, to_blueprint
from depthcli_hub.processing import processing_for

USUAL_DEPTH, FARTHEST = 2.5, 100.0
CALIBRATION_RATE = 1000
"""Two numbers that start far from right must learn much faster than the pretrained weights."""


class HubNetwork(Network):
    size_multiple = 1
    exportable = False

    def __init__(self, source: str | None, output: str | None, metres: bool, blueprint: str | None) -> None:
        super().__init__()
        if not source:
            raise Unavailable("Name the model after a colon: hf:OWNER/MODEL or hf:FOLDER.")
        self.model, settings = from_blueprint(blueprint) if blueprint else load_pretrained(source)
        with reading(source, "a transformers depth model"):
            self.processing = processing_for(self.model.config.model_type, settings)
        self.own_kind = output or kind_of(self.model.config)
        self.kind = "depth" if metres else self.own_kind
        self.calibration = nn.Parameter(torch.tensor([0.0, -2.0])) if metres else None
        if metres:
            self.saved_options = {"blueprint": to_blueprint(self.model, settings)}
            self.unit: Tensor
            self.register_buffer("unit", torch.tensor(1.0 if self.own_kind == "depth" else math.nan))

    def forward(self, views: Views) -> Tensor:
        outputs = self.model(pixel_values=self.processing.before(views.image))
        values = self.processing.after(outputs, (views.image.shape[2], views.image.shape[3])).float()
        return values if self.calibration is None else self._in_metres(values, self.calibration, views.zoom[:, 0])

    def _in_metres(self, values: Tensor, calibration: Tensor, zoom: Tensor) -> Tensor:
        if self.unit.isnan():  # models' units differ by orders of magnitude, so the first batch sets it
            self.unit.copy_(values.detach().abs().mean().clamp(min=1e-12))
        scale, shift = calibration.exp()
        values = values / self.unit * scale
        if self.own_kind == "inverse":
            return USUAL_DEPTH * zoom / (values.clamp(min=0) + shift + USUAL_DEPTH / FARTHEST)
        if self.own_kind == "relative":
            values = values * USUAL_DEPTH
        # Depth Pro works out the focal length for itself.
        return values if self.own_kind == "depth" and self.model.config.model_type == "depth_pro" else values * zoom

    def rate_groups(self) -> Iterable[tuple[Iterable[nn.Parameter], float]]:
        return [(self.model.parameters(), 1), (self.parameters(recurse=False), CALIBRATION_RATE)]
