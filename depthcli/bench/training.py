"""A training step beside the loop that a textbook would give."""

import itertools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

from depthcli.bench.comparison import Comparison, write_recording
from depthcli.bench.rivals import textbook_loss
from depthcli.bench.timing import race
from depthcli.data.dataset import Dataset, Frame
from depthcli.data.opening import open_dataset
from depthcli.geometry.normals import estimate_normals
from depthcli.geometry.resize import resize_image, resize_nearest
from depthcli.plugin.models import build_network
from depthcli.plugin.network import Views, resize_maps
from depthcli.progress import SILENT
from depthcli.training.config import RunConfig, make_config
from depthcli.training.loop import Training
from depthcli.training.team import Team

MODELS = ("simple", "eigen")
SIZES = ((640, 480), (1296, 968))


def _textbook_step(config: RunConfig, dataset: Dataset, device: torch.device) -> Callable[[], None]:
    """float32, the eager loss, default Adam, and files decoded and normals computed for every sample."""
    network = build_network(config.spec, config.model_options).to(device)
    optimiser, frames = (torch.optim.Adam(network.parameters(), config.recipe.lr), itertools.cycle(dataset.frames))
    size, target_size = config.recipe.size, config.recipe.target_size or config.recipe.size

    def sample(frame: Frame) -> tuple[np.ndarray, ...]:
        depth, camera = frame.read_target(), frame.read_camera(size)
        assert camera
        image = resize_image(frame.read_image(), size).transpose(2, 0, 1) / np.float32(255)
        normals = resize_nearest(estimate_normals(depth, camera), target_size).transpose(2, 0, 1)
        return (image, camera.matrix, resize_nearest(depth, target_size), normals, camera.resized(target_size).matrix)

    def step() -> None:
        samples = zip(*map(sample, itertools.islice(frames, config.recipe.batch_size)), strict=True)
        batch: list[Tensor] = [torch.from_numpy(np.stack(part)).to(device).contiguous() for part in samples]
        loss = textbook_loss(resize_maps(network.run(Views(*batch[:2])).values, target_size), *batch[2:])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        loss.item()

    return step


def training(folder: Path, device: torch.device) -> Iterator[Comparison]:
    for size in SIZES:
        dataset = open_dataset("folder", write_recording(folder / str(size[0]), 32, size))
        for model in MODELS:
            config = make_config({"model": model, "data": "folder", "steps": 10**6, "hold_out": False})
            with patch.dict(os.environ, DEPTHCLI_CACHE=str(folder / "cache")):
                ours = Training(config, build_network(config.spec, config.model_options), dataset, Team(device), SILENT)
            seconds = race({"ours": ours.step, "textbook": _textbook_step(config, dataset, device)}, device, rounds=3)
            what = f"a step of {model}, {config.recipe.batch_size} files of {size[0]}×{size[1]}, once cached"
            yield Comparison(what, seconds["ours"], "a textbook loop", seconds["textbook"])
