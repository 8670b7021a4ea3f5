"""Metric depth from a pretrained encoder."""

import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Self

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import interpolate, pad

from depthcli import (
    DepthcliError,
    ModelCard,
    Network,
    Output,
    Recipe,
    Terms,
    Truth,
    UsageError,
    Views,
    check_encoder,
    fetch,
    imagenet_scaled,
    reading,
)
from depthcli_mono.dino.decoder import Decoder, without_seams
from depthcli_mono.dino.losses import mixed_losses
from depthcli_mono.dino.resnet import ResNet
from depthcli_mono.dino.vit import PATCH, VisionTransformer

LORA_RATE = 0.25
DESCRIBED_SHARE = 0.25
"""Of the steps that train LoRA. Each image needs a descriptor only once, and it costs a tenth of a step."""


def calibration_file(encoder_checksum: str) -> Path:
    return Path(__file__).with_name(f"calibration-{encoder_checksum}.safetensors")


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
            raise UsageError("Only DINOv2 encoders take LoRA.")
        if family == "resnet":
            return ResNet(source)
    raise DepthcliError(f"{source}: the encoder must be a DINOv2 or a ResNet, not {family!r}")


class Dino(Network):
    size_multiple = PATCH
    bfloat16_safe = True
    trains_in_int8 = True
    fetched = ("encoder.model",)

    def __init__(
        self, encoder: str, encoder_checksum: str | None, adapted_layers: int, tune: bool, sky: bool, edges: str,
        probe: bool,
    ) -> None:  # fmt: skip
        super().__init__()
        self.encoder = _load_encoder(encoder, adapted_layers, tune)
        self.encoder_checksum = check_encoder(encoder, encoder_checksum)
        self.decoder = Decoder(self.encoder.channels, sky)
        self.tune, self.edges, self.describes = tune, edges, True
        self.probe: nn.Linear | None = None
        """Estimates `glance` from the adapted class tokens, and so saves a pass. It fits one set of LoRA weights."""
        if probe and not tune and isinstance(self.encoder, VisionTransformer):
            self.probe = nn.Linear(self.encoder.channels, self.encoder.width).requires_grad_(False)
            self.encoder.always_adapt()

    def load_own_weights(self, weights: dict[str, Tensor], source: object) -> None:
        outdated = () if self.probe else ("probe.",)
        super().load_own_weights({name: w for name, w in weights.items() if not name.startswith(outdated)}, source)

    def begin_step(self, progress: float) -> None:
        self.describes = not self.tune or progress == 0 or bool(torch.rand(()) < DESCRIBED_SHARE)

    def step_mode(self) -> bool:
        return self.describes

    def amend_card(self, card: ModelCard) -> ModelCard:
        options = card.options | {"encoder_checksum": self.encoder_checksum, "probe": self.probe is not None}
        return replace(card, options=options, edges=self.edges, ood_threshold=self.encoder.ood_threshold)

    def place(self, device: torch.device, dtype: torch.dtype) -> Self:
        self.encoder.cast(dtype)
        return super().place(device, dtype)

    def quantise(self) -> bool:
        if not isinstance(self.encoder, VisionTransformer):
            return False
        if (calibration := calibration_file(self.encoder_checksum)).exists():
            self.encoder.calibrate(load_file(calibration))
        return self.encoder.quantise()

    def encode(self, views: Views) -> Tensor:
        if views.image.shape[2] % PATCH or views.image.shape[3] % PATCH:
            raise UsageError(f"Both sides of dino's size must be multiples of {PATCH}.")
        image = imagenet_scaled(views.image)
        features = self.encoder.begin(image)
        if self.training and not self.describes:
            return pad(features, (0, 0, 0, 1))
        descriptor = (self.probe(features[:, 0].float()) if self.probe else self.glance(image)).to(features.dtype)
        # The descriptor rides in one more row, so that it is cached with the features.
        return torch.cat([features, pad(descriptor, (0, features.shape[2] - self.encoder.width))[:, None]], dim=1)

    def glance(self, image: Tensor) -> Tensor:
        """The descriptor. Half the size is enough to tell a room from a street, at a quarter of the cost."""
        size = [(side // PATCH + 1) // 2 * PATCH for side in image.shape[2:]]
        return self.encoder.describe(interpolate(image, size, mode="bilinear"))

    def forward(self, views: Views) -> Output:
        assert views.features is not None
        tokens, descriptor = (self.encoder.finish(views.features[:, :-1]), views.features[:, -1, : self.encoder.width])
        grid = views.image.shape[2] // PATCH, views.image.shape[3] // PATCH
        log_depth, *sky = self.decoder(tokens, 4 * views.image - 2, grid)
        log_depth = log_depth if self.training else without_seams(log_depth)
        described = self.describes or not self.training
        depth = log_depth.clamp(-7, 7).exp() * views.zoom
        return Output(
            depth,
            descriptor=descriptor if described else None,
            extras=tuple(sky),
            sky=sky[0].sigmoid() if sky else None,
        )

    def loss(self, output: Output, truth: Truth, recipe: Recipe) -> Terms:
        return mixed_losses(output, truth, recipe)

    def rate_groups(self) -> Iterable[tuple[Iterable[nn.Parameter], float]]:
        return [(self.decoder.parameters(), 1), (self.encoder.parameters(), LORA_RATE)]
