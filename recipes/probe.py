"""Fits the linear probe that spares dino its second pass: python recipes/probe.py MODEL OUT

It is a ridge regression from the adapted class tokens to the descriptor that the plain encoder gives.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import pad

import depthcli
from depthcli.cli.tuning import keep_freed_memory
from depthcli.geometry.resize import resize_image
from depthcli.inference.runtime import TorchRuntime, as_batch
from depthcli.io.model_file import read_model, write_model

DATA = Path(__file__).parent.parent / "data"
SOURCES = (("nyu", "nyu"), *(("folder", name) for name in ("relabelled", "photos/travel", "photos/subjects")))
STRIDE = 2
RIDGE = 0.3
"""Times the number of inputs, which are standardised."""


def training_images(runtime: TorchRuntime, stride: int) -> Iterator[Tensor]:
    for name, folder in SOURCES:
        for frame in depthcli.open_dataset(name, DATA / folder).split("train")[::stride]:
            photo = frame.read_image()
            photo = resize_image(photo, runtime.input_size(photo.shape[1::-1], None))
            yield depthcli.imagenet_scaled(as_batch(photo, runtime.device))


@torch.no_grad()
def observe(runtime: TorchRuntime) -> tuple[Tensor, Tensor]:
    """The class tokens of training photos, and their descriptors."""
    tokens, descriptors = [], []
    for image in training_images(runtime, STRIDE):
        tokens.append(runtime.network.encoder.begin(image)[:, 0].clone())
        descriptors.append(runtime.network.glance(image))
    return torch.cat(tokens).float(), torch.cat(descriptors).float()


def fit(tokens: Tensor, descriptors: Tensor, last_gain: Tensor) -> dict[str, Tensor]:
    """It is shrunk towards DINOv2's last norm, not zero, so that a strange image keeps a strange descriptor."""
    prior = pad(torch.diag(last_gain), (tokens.shape[1] - len(last_gain), 0))
    mean, spread = tokens.mean(0), tokens.std(0)
    inputs = (tokens - mean) / spread
    gram = inputs.T @ inputs + RIDGE * len(mean) * torch.eye(len(mean))
    weight = prior + torch.linalg.solve(gram, inputs.T @ (descriptors - tokens @ prior.T)).T / spread
    return {"probe.weight": weight, "probe.bias": descriptors.mean(0) - weight @ mean}


def main(model: Path, out: Path) -> None:
    keep_freed_memory()
    stored, runtime = read_model(model), depthcli.load(model, device="cpu", tune=False).runtime
    probe = fit(*observe(runtime), runtime.network.encoder.last_norm[0])
    card = replace(stored.card, options=stored.card.options | {"tune": False, "probe": True})
    write_model(out, replace(stored, card=card, weights=stored.weights | probe))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
