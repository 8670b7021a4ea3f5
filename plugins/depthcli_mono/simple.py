"""The smallest network that learns anything about depth."""

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, interpolate, relu

from depthcli import Network, UsageError, Views

USUAL_DEPTH = 2.5
STATISTICS_STRIDE = 3
SHORTEST_SIDE = 32


def _encoder_block(inputs: int, outputs: int, pool: int) -> list[nn.Module]:
    # Pooling before the ReLU gives the same result for a fraction of the work.
    return [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.MaxPool2d(pool), nn.ReLU()]


def _convolve_normalised(image: Tensor, convolution: nn.Conv2d, norm: nn.BatchNorm2d) -> Tensor:
    """`norm(convolution(image))` in training, with statistics from a ninth of the pixels.

    They are then known beforehand, and go into the weights. At full size, they would take a third of the step.
    """
    sample = conv2d(image, convolution.weight, convolution.bias, STATISTICS_STRIDE, 1).float().contiguous()
    norm(sample.detach())  # for its running statistics
    mean = sample.mean((0, 2, 3))
    gain = norm.weight * ((sample - mean[:, None, None]).square().mean((0, 2, 3)) + norm.eps).rsqrt()
    bias = (convolution.get_parameter("bias") - mean) * gain + norm.bias
    return conv2d(image, convolution.weight * gain[:, None, None, None], bias, padding=1)


class Simple(Network):
    bfloat16_safe = True

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(*_encoder_block(3, 8, 4), *_encoder_block(8, 16, 4), *_encoder_block(16, 32, 2))
        self.decode16, self.decode8 = nn.Conv2d(32, 16, 3, padding=1), nn.Conv2d(16, 8, 3, padding=1)
        self.depth = nn.Conv2d(8, 1, 1)
        # A last ReLU that starts below zero would never get a gradient.
        nn.init.constant_(self.depth.bias, USUAL_DEPTH)  # type: ignore[arg-type]

    def step_mode(self) -> str:
        return "always the same"

    def forward(self, views: Views) -> Tensor:
        height, width = views.image.shape[-2:]
        if min(height, width) < SHORTEST_SIDE:
            raise UsageError(f"simple needs a size of at least {SHORTEST_SIDE}×{SHORTEST_SIDE}, not {width}×{height}.")
        if self.training:
            convolution, norm, *_ = self.encoder
            assert isinstance(convolution, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)
            features = self.encoder[2:](_convolve_normalised(views.image, convolution, norm))
        else:
            features = self.encoder(views.image)
        with torch.autocast(features.device.type, enabled=False):
            x = interpolate(relu(self.decode16(features.float())), (height // 16, width // 16), mode="bilinear")
            x = interpolate(relu(self.decode8(x)), scale_factor=4, mode="bilinear")
            return relu(self.depth(x)) * views.zoom  # depthcli does the last enlargement
