"""A frozen ResNet in the place of DINOv2."""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, layer_norm

from depthcli import load_resnet
from depthcli_mono.dino.vit import PATCH


class ResNet(nn.Module):
    ood_threshold = 0.44

    def __init__(self, source: str) -> None:
        super().__init__()
        self.model = load_resnet(source)
        self.width, self.channels = (self.model.config.hidden_sizes[-1], sum(self.model.config.hidden_sizes[1:]))
        self.dtype = torch.float32

    def train(self, mode: bool = True) -> Self:
        return super().train(False)  # its batch statistics are frozen too

    def cast(self, dtype: torch.dtype) -> None:
        self.dtype = dtype

    def begin(self, image: Tensor) -> Tensor:
        grid = image.shape[2] // PATCH, image.shape[3] // PATCH
        stages = self.model(image, output_hidden_states=True).hidden_states[2:]
        tokens = (interpolate(stage.float(), grid, mode="bilinear").flatten(2).mT for stage in stages)
        return torch.cat([layer_norm(stage, stage.shape[-1:]) for stage in tokens], dim=2).to(self.dtype)

    def finish(self, begun: Tensor) -> Tensor:
        return begun

    def describe(self, image: Tensor) -> Tensor:
        pooled = self.model(image).pooler_output.flatten(1).float()
        return pooled - pooled.mean(dim=1, keepdim=True)
