"""Puts Depth Anything's encoder and head together, for predicting."""

import json
from dataclasses import replace
from typing import Self

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.functional import relu

from depthcli import InputSizing, Kind, ModelCard, Network, Size, Views, fetch, imagenet_scaled, reading
from depthcli_mono.depth_anything.head import DptHead
from depthcli_mono.dino.vit import PATCH, VisionTransformer

SHORTER_SIDE = 518
MOST_PIXELS = 4 * SHORTER_SIDE**2
"""Bounds the cost of a panorama."""
ENCODER_DEFAULTS = {"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12}
"""A configuration on the hub leaves out what equals transformers' defaults."""


class DepthAnything(Network):
    size_multiple = PATCH
    bfloat16_safe = True

    def __init__(self, source: str) -> None:
        super().__init__()
        config_file, weights_file = fetch(source, "config.json"), fetch(source, "model.safetensors")
        with reading(source, "a Depth Anything model"):
            config, weights = json.loads(config_file.read_bytes()), load_file(weights_file)
            if config.get("model_type") != "depth_anything":
                raise ValueError(f"it is a {config.get('model_type')} model; name it as hf:{source}")
            backbone = {n.removeprefix("backbone."): weights.pop(n) for n in list(weights) if n.startswith("backbone.")}
            encoder = ENCODER_DEFAULTS | config["backbone_config"]
            self.encoder = VisionTransformer(encoder, backbone, 0, False, encoder["out_indices"])
            self.head = DptHead(weights, config.get("reassemble_factors", [4, 2, 1, 0.5]))
            self.head.layers["head/conv3"]
        is_metric = config.get("depth_estimation_type") == "metric"
        self.farthest: float | None = config.get("max_depth") or 1 if is_metric else None

    def amend_card(self, card: ModelCard) -> ModelCard:
        return replace(card, kind=Kind.DEPTH if self.farthest else Kind.INVERSE)

    def input_sizing(self, trained: Size | None) -> InputSizing:
        return InputSizing(multiple=PATCH, shorter_side=SHORTER_SIDE, most_pixels=MOST_PIXELS)

    def place(self, device: torch.device, dtype: torch.dtype) -> Self:
        self.encoder.cast(dtype)
        return super().place(device, dtype)

    def quantise(self) -> bool:
        return self.encoder.quantise()

    def forward(self, views: Views) -> Tensor:
        shape, (gain, bias) = views.image.shape[2:], self.encoder.last_norm
        tokens = self.encoder.finish(self.encoder.begin(imagenet_scaled(views.image)))
        grids = tokens.unflatten(1, (shape[0] // PATCH, shape[1] // PATCH)).split(self.encoder.width, dim=3)
        values = self.head([torch.addcmul(bias, grid, gain).permute(0, 3, 1, 2) for grid in grids], shape)
        return values.sigmoid() * self.farthest if self.farthest else relu(values)
