"""The smallest network that learns anything about depth."""

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, relu

from depthcli import Network, Views

USUAL_DEPTH = 2.5


def _encoder_block(inputs: int, outputs: int, pool: int) -> list[nn.Module]:
    # Pooling before the ReLU gives the same result for a fraction of the work.
    return [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.MaxPool2d(pool), nn.ReLU()]


class Simple(Network):
    bfloat16_safe = True

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(*_encoder_block(3, 8, 4), *_encoder_block(8, 16, 4), *_encoder_block(16, 32, 2))
        self.decode16, self.decode8 = nn.Conv2d(32, 16, 3, padding=1), nn.Conv2d(16, 8, 3, padding=1)
        self.depth = nn.Conv2d(8, 1, 1)
        # A last ReLU that starts below zero would never get a gradient.
        nn.init.constant_(self.depth.bias, USUAL_DEPTH)  # type: ignore[arg-type]

    def forward(self, views: Views) -> Tensor:
        height, width = views.image.shape[-2:]
        features = self.encoder(views.image)
        with torch.autocast(features.device.type, enabled=False):
            x = interpolate(relu(self.decode16(features.float())), (height // 16, width // 16), mode="bilinear")
            x = interpolate(relu(self.decode8(x)), scale_factor=4, mode="bilinear")
            return relu(self.depth(x)) * views.zoom  # depthcli does the last enlargement
