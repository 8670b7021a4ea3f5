"""Eigen, Puhrsch and Fergus, "Depth Map Prediction from a Single Image using a Multi-Scale Deep
Network" (2014), with the pooling and padding of the authors' release."""

from collections.abc import Iterable
from copy import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, pad

from depthcli import Network, Output, Recipe, Terms, Truth, Views, WideLinear, convolve, log_errors, masked_loss

INPUT, OUTPUT = (228, 304), (55, 74)
DENSE_INPUTS = 256 * 6 * 8
FEATURE_GAIN = 0.05
"""As in the release, a small gain keeps the first steps from killing the dense layer."""
MEAN_LOG_DEPTH = 0.8247
RATES = {"default": (10, 1, 5, 0.5, 0.1), "paper": (1, 100, 1, 10, 1)}
"""Multiples of the learning rate: the coarse convolutions, the dense layers, and each fine layer."""
COARSE_SHARE = 2 / 3.5
"""The paper trains the coarse stack on 2M samples, then the fine one on 1.5M."""


def _activation(channels: int) -> list[nn.Module]:
    """Batch statistics, with no weights, stand in for the paper's ImageNet pretraining and response
    normalisation. Without either, the network learns little more than the mean map."""
    return [nn.BatchNorm2d(channels, affine=False), nn.ReLU()]


def _standardised(image: Tensor) -> Tensor:
    centred = image - image.mean((1, 2, 3), keepdim=True)
    return centred / (centred.square().mean((1, 2, 3), keepdim=True).sqrt() + 0.05)  # torch's std is far slower


def _through(layers: nn.Sequential, x: Tensor) -> Tensor:
    for layer in layers:
        x = convolve(layer, x) if isinstance(layer, nn.Conv2d) else layer(x)
    return x


def _with_a_blank_filter(layer: Any) -> Any:
    """The first, which leaves room for the coarse map. 64 channels convolve and pool far faster than 63."""
    wider = copy(layer)
    wider._parameters = {"weight": pad(layer.weight, (0,) * 6 + (1, 0)), "bias": pad(layer.bias, (1, 0))}
    wider.out_channels += 1
    return wider


def _to_one_channel(features: Tensor, layer: nn.Conv2d) -> Tensor:
    """`layer(features)`, as a product for each tap and a sum of shifted maps. One channel cannot fill a vector."""
    (height, width), side = features.shape[2:], layer.weight.shape[-1]
    taps = (layer.weight[0].flatten(1).T @ features.flatten(2)).unflatten(2, (height, width))
    taps = pad(taps, (side // 2,) * 4, "replicate").unbind(1)
    shifted = [tap[:, at // side :, at % side :][:, :height, :width] for at, tap in enumerate(taps)]
    return torch.stack(shifted, dim=1).sum(1, keepdim=True) + layer.get_parameter("bias")


class Eigen(Network):
    bfloat16_safe = True

    def __init__(self, stages: str, loss: str, rates: str) -> None:
        super().__init__()
        self.staged, self.scale_invariant, self.rates = stages != "joint", loss != "absolute", RATES[rates]
        self.coarse_convolutions = nn.Sequential(
            nn.Conv2d(3, 96, 11, stride=4, padding=2), nn.MaxPool2d(3, 2), *_activation(96),
            nn.Conv2d(96, 256, 5, padding=2), nn.MaxPool2d(3, 2), *_activation(256),
            nn.Conv2d(256, 384, 3, padding=1), *_activation(384),
            nn.Conv2d(384, 384, 3, padding=1), *_activation(384),
            nn.Conv2d(384, 256, 3, padding=1), nn.MaxPool2d(3, 2), *_activation(256)[::-1],
        )  # fmt: skip
        self.coarse_dense = nn.Sequential(
            WideLinear(DENSE_INPUTS, 4096), nn.ReLU(), nn.Dropout(0.5), WideLinear(4096, 55 * 74)
        )
        self.fine1 = nn.Sequential(nn.Conv2d(3, 63, 9, stride=2, padding=1), nn.MaxPool2d(3, 2), nn.ReLU())
        self.fine3 = nn.Sequential(nn.Conv2d(64, 64, 5, padding=2, padding_mode="replicate"), nn.ReLU(inplace=True))
        self.fine4 = nn.Conv2d(64, 1, 5, padding=2, padding_mode="replicate")
        self.coarse_only: Tensor
        self.register_buffer("coarse_only", torch.tensor(False))
        self.uses_fine, self.trains_coarse = True, True
        self.register_load_state_dict_post_hook(lambda *_: setattr(self, "uses_fine", not self.coarse_only))
        self._initialise()

    @torch.no_grad()
    def _initialise(self) -> None:
        """Starts from a flat map that the fine stack passes on, blurred, so both stacks learn at once."""
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
                nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
        for parameter in self.coarse_dense[-1].parameters():
            parameter.zero_()
        mixer = self.fine3.get_parameter("0.weight")
        mixer[:2], self.fine4.weight[:] = 0, 0
        for channel, sign in enumerate((1, -1)):  # relu(x) - relu(-x) is x
            mixer[channel, 0, 2, 2] = sign
            self.fine4.weight[0, channel, 1:4, 1:4] = sign / 9
        self.fine3.get_parameter("0.bias")[0] = 1e-2  # a ReLU at exactly zero passes no gradient

    def begin_step(self, progress: float) -> None:
        self.uses_fine = not self.staged or progress >= COARSE_SHARE
        self.trains_coarse = not self.staged or not self.uses_fine
        self.coarse_only.fill_(not self.uses_fine)
        for part in (self.coarse_convolutions, self.coarse_dense):
            part.train(self.trains_coarse)

    def step_mode(self) -> bool:
        return self.uses_fine

    def forward(self, views: Views) -> Tensor:
        image = views.image if views.image.shape[-2:] == INPUT else interpolate(views.image, INPUT, mode="bilinear")
        image = _standardised(image)
        with torch.set_grad_enabled(self.trains_coarse and torch.is_grad_enabled()):
            features = _through(self.coarse_convolutions, image).flatten(1) * FEATURE_GAIN
            log_depth = self.coarse_dense(features).view(-1, 1, *OUTPUT)
        if self.uses_fine:
            fine = self.fine1[1:](convolve(_with_a_blank_filter(self.fine1[0]), image))
            coarse = pad(log_depth.to(fine.dtype).permute(0, 2, 3, 1), (0, 63)).permute(0, 3, 1, 2)
            hidden = _through(self.fine3, fine + coarse)
            with torch.autocast(image.device.type, enabled=False):
                log_depth = _to_one_channel(hidden.float(), self.fine4)
        return (log_depth.float() + MEAN_LOG_DEPTH).clamp(-7, 7).exp() * views.zoom

    def loss(self, output: Output, truth: Truth, recipe: Recipe) -> Terms:
        terms = dict(super().loss(output, truth, recipe))
        if self.scale_invariant:
            errors, means, valid = log_errors(output.values, truth.values)
            terms["depth"] = masked_loss(errors.square() - 0.5 * means.square(), valid)
        return terms

    def rate_groups(self) -> Iterable[tuple[Iterable[nn.Parameter], float]]:
        parts = self.coarse_convolutions, self.coarse_dense, self.fine1, self.fine3, self.fine4
        return [(part.parameters(), multiple) for part, multiple in zip(parts, self.rates, strict=True)]
