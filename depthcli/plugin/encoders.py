"""Pretrained ImageNet encoders, for networks to build on."""

import json
from typing import Any

import torch
from torch import Tensor

from depthcli.errors import DepthcliError, require
from depthcli.io.files import reading
from depthcli.io.hub import fetch

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def imagenet_scaled(pictures: Tensor) -> Tensor:
    """From (B, 3, H, W) in 0 to 1, as `Views` holds them, to what ImageNet encoders expect."""
    statistics = torch.tensor([IMAGENET_MEAN, IMAGENET_STD], dtype=pictures.dtype)[..., None, None]
    mean, deviation = statistics.to(pictures.device, non_blocking=True)  # or each step would wait for the GPU
    return (pictures - mean) / deviation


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
