"""Pretrained ImageNet encoders, for networks to build on."""

import json
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from depthcli.errors import DepthcliError, require
from depthcli.io.files import reading
from depthcli.io.hub import fetch
from depthcli.io.model_file import checksum

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def imagenet_scaled(images: Tensor) -> Tensor:
    """From (B, 3, H, W) in 0 to 1, as `Views` holds them, to what ImageNet encoders expect."""
    # Made on the device, since a CUDA graph cannot hold a copy from the host.
    mean, deviation = (
        torch.cat([images.new_full((1, 1, 1), value) for value in values]) for values in (IMAGENET_MEAN, IMAGENET_STD)
    )
    return (images - mean) / deviation


def check_encoder(source: str, expected: str | None) -> str:
    """The checksum of an encoder's weights, which must be those that the rest of the network was trained on."""
    with reading(source, "an encoder"):
        found = checksum(load_file(fetch(source, "model.safetensors")))
    if expected not in (None, found):
        raise DepthcliError(
            f"{source}: this is not the encoder that the model was trained on: its checksum is {found}, not "
            f"{expected}. Name the right one with --encoder, or download it again."
        )
    return found


def load_resnet(source: str) -> Any:
    """A frozen transformers ResNetModel, from the hub or a folder."""
    config, weights = fetch(source, "config.json"), fetch(source, "model.safetensors")
    transformers = require("transformers", "hub")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with reading(source, "an encoder"):
        if (family := json.loads(config.read_bytes()).get("model_type")) != "resnet":
            raise DepthcliError(f"{source}: the encoder must be a ResNet, not {family!r}")
        return transformers.ResNetModel.from_pretrained(weights.parent, use_safetensors=True).requires_grad_(False)
