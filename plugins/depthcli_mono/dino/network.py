"""Metric depth from a pretrained encoder."""

import json
from collections.abc import Iterable
from typing import Self

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import interpolate, pad

from depthcli import DepthcliError, Network, Output, Recipe, Truth, UsageError, Views, fetch, imagenet_scaled, reading
from depthcli_mono.dino.decoder import Decoder, without_seams
from depthcli_mono.dino.resnet import ResNet
from depthcli_mono.dino.vit import PATCH, VisionTransformer
from depthcli_mono.losses import log_errors, normal_term

SCALE_WEIGHT, SHAPE_WEIGHT = 0.35, 1.5
ADAPTER_RATE = 0.25


def _load_encoder(source: str, adapted_layers: int, tune: bool) -> VisionTransformer | ResNet:
    config_file, weights_file = fetch(source, "config.json"), fetch(source, "model.safetensors")
    with reading(source, "an encoder"):
        config = json.loads(config_file.read_bytes())
        family = config.get("model_type")
        if tune and not adapted_layers:
            raise UsageError("--tune needs --adapted-layers.")
        if family == "dinov2" and config["patch_size"] == PATCH:
            return VisionTransformer(config, load_file(weights_file), adapted_layers, tune)
        if family == "resnet" and adapted_layers:
            raise UsageError("Only DINOv2 encoders take adapters.")
        if family == "resnet":
            return ResNet(source)
    raise DepthcliError(f"{source}: the encoder must be a DINOv2 or a ResNet, not {family!r}")


class Dino(Network):
    size_multiple = PATCH
    bfloat16_safe = True
    snap_edges = True
    fetched = ("encoder.model",)

    def __init__(self, encoder: str, adapted_layers: int, tune: bool) -> None:
        super().__init__()
        self.encoder = _load_encoder(encoder, adapted_layers, tune)
        self.decoder = Decoder(self.encoder.channels)
        self.familiar_above = self.encoder.familiar_above

    def place(self, device: torch.device, dtype: torch.dtype) -> Self:
        self.encoder.cast(dtype)
        return super().place(device, dtype)

    def encode(self, views: Views) -> Tensor:
        if views.image.shape[2] % PATCH or views.image.shape[3] % PATCH:
            raise UsageError(f"Both sides of dino's size must be multiples of {PATCH}.")
        image = imagenet_scaled(views.image)
        features = self.encoder.begin(image)
        # Half the size is enough to tell a room from a street, at a quarter of the cost.
        glance = [(side // PATCH + 1) // 2 * PATCH for side in image.shape[2:]]
        descriptor = self.encoder.describe(interpolate(image, glance, mode="bilinear")).to(features.dtype)
        # The descriptor rides in one more row, so that it is cached with the features.
        return torch.cat([features, pad(descriptor, (0, features.shape[2] - self.encoder.width))[:, None]], dim=1)

    def forward(self, views: Views) -> Output:
        assert views.features is not None
        tokens, descriptor = (self.encoder.finish(views.features[:, :-1]), views.features[:, -1, : self.encoder.width])
        grid = views.image.shape[2] // PATCH, views.image.shape[3] // PATCH
        log_depth = self.decoder(tokens, 4 * views.image - 2, grid)
        log_depth = log_depth if self.training else without_seams(log_depth)
        return Output(log_depth.clamp(-7, 7).exp() * views.zoom, descriptor=descriptor)

    def loss(self, output: Output, truth: Truth, recipe: Recipe) -> dict[str, Tensor]:
        """Absolute log error, most of it after removing each picture's mean: shape is what generalises."""
        errors, means, known = log_errors(output.values, truth.values)
        total = SCALE_WEIGHT * errors.abs().sum() + SHAPE_WEIGHT * (errors - means * known).abs().sum()
        return {"depth": total / known.sum().clamp(min=1), "normal": normal_term(output, truth, recipe)}

    def rate_groups(self) -> Iterable[tuple[Iterable[nn.Parameter], float]]:
        return [(self.decoder.parameters(), 1), (self.encoder.parameters(), ADAPTER_RATE)]
