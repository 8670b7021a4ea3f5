"""Measures what each of the encoder's linear layers usually takes in, for int8: python recipes/calibrate.py MODEL

The file goes into the package, and serves every model that is built on the same encoder.
"""

import sys
from collections import defaultdict
from functools import partial
from typing import Any

import torch
from probe import training_images
from safetensors.torch import save_file
from torch import Tensor
from torch.nn.functional import layer_norm

import depthcli
from depthcli_mono.dino.network import calibration_file
from depthcli_mono.dino.vit import LoraLinear

STRIDE = 12
LEAST_VARIANCE = 1e-3
"""Of the layer's mean variance, for inputs that these photos hardly stirred."""


def note(moments: list[Tensor], _: LoraLinear, given: tuple[Any, ...], named: dict[str, Any]) -> None:
    x = given[0][0]
    if norm := named.get("norm"):
        x = layer_norm(x, x.shape[1:], *norm[0], norm[1])
    moments.append(torch.stack([x.mean(0), x.square().mean(0)]))


def deviations_and_means(moments: list[Tensor]) -> Tensor:
    means, squares = torch.stack(moments).double().mean(0)
    variances = squares - means.square()
    return torch.stack([(variances + LEAST_VARIANCE * variances.mean()).sqrt(), means]).half()


@torch.no_grad()
def main(model: str) -> None:
    runtime = depthcli.load(model, device="cpu", precision="float32").runtime
    encoder, moments = runtime.network.encoder, defaultdict(list)
    for name, module in encoder.named_modules():
        if isinstance(module, LoraLinear):
            module.register_forward_pre_hook(partial(note, moments[name]), with_kwargs=True)
    for image in training_images(runtime, STRIDE):
        encoder.finish(encoder.begin(image))
    usual_inputs = {name: deviations_and_means(found) for name, found in moments.items()}
    save_file(usual_inputs, calibration_file(runtime.network.encoder_checksum))


if __name__ == "__main__":
    main(*sys.argv[1:])
