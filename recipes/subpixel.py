"""Trains stereo's last stage further, on a run's data: python recipes/subpixel.py runs/fourth stereo.safetensors

The rest of the network runs once for each pair, so a step takes an eighth of the time.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pixel_shuffle, pixel_unshuffle

import depthcli
from depthcli.cli.tuning import keep_freed_memory
from depthcli.data.batches import Batches
from depthcli.data.store import FrameStore
from depthcli.io.model_file import read_model, write_model
from depthcli.plugin.models import build_network
from depthcli.training.config import make_config, read_settings
from depthcli.training.loop import check_pair
from depthcli.training.optimisers import Muon, rate_share
from depthcli_stereo import STEREO
from depthcli_stereo.matcher.losses import correction_loss
from depthcli_stereo.matcher.network import Stereo
from depthcli_stereo.matcher.subpixel import CUES, describe

BATCHES, STEPS, CROPS, CROP, RATE, SAVE_EVERY = 1200, 8000, 6, (48, 64), 2e-3, 1000
SCHEDULE = depthcli.Recipe(warmup=30 / STEPS, cooldown=0.8)
CPU = torch.device("cpu")


def open_batches(run: Path) -> Batches:
    config = make_config(read_settings(run / "config.toml"))
    (choice,) = config.datasets
    dataset = depthcli.open_dataset(choice.name, choice.root, **choice.options)
    frames = [replace(frame, split="train") for frame in dataset.frames if frame.split != "test"]
    store = FrameStore(
        dataset, frames, config.recipe, config.spec.reads, check=check_pair if config.recipe.check_pairs else None
    )
    return Batches([store], config.recipe, config.seed + 1, None, CPU)


@torch.no_grad()
def examples(network: Stereo, batches: Batches) -> list[Tensor]:
    """(h, w, CUES + 4) for each pair: the cues, and each pixel's wanted correction, which is NaN without a label."""
    found, seen = [], []
    network.subpixel.register_forward_pre_hook(lambda _, arguments: seen.append(arguments))
    for step in range(BATCHES):
        views, truth = batches.load(batches.picks(step))
        network(views)
        matched, *others = seen.pop()
        wanted = (truth.values[:, None] - matched).where(truth.values[:, None] > 0, torch.nan)
        found += torch.cat([describe(matched, *others), pixel_unshuffle(wanted, 2)], dim=1).movedim(1, 3).half()
    return found


def main(run: Path, out: Path) -> None:
    keep_freed_memory()
    stored, random = read_model(run), np.random.default_rng(0)
    network = build_network(STEREO, stored.card.options).place(CPU, torch.float32)
    network.load_own_weights(stored.weights, run)
    data, stage = examples(network, open_batches(run)), network.subpixel

    def crop() -> Tensor:
        example = data[random.integers(len(data))]
        top, left = random.integers(np.subtract(example.shape[:2], CROP) + 1)
        return example[top : top + CROP[0], left : left + CROP[1]]

    matrices, others = ([w for w in stage.parameters() if (w.ndim > 1 and len(w) > 4) == big] for big in (True, False))
    optimisers = [Muon([{"params": matrices}], 0.05, torch.float32), torch.optim.Adam(others, fused=True)]
    for step in range(STEPS):
        batch = torch.stack([crop() for _ in range(CROPS)])
        cues, wanted = batch[..., :CUES].float().movedim(3, 1), pixel_shuffle(batch[..., CUES:].movedim(3, 1), 2)
        correction_loss(stage.correction(cues) - wanted.nan_to_num(), wanted.isfinite()).backward()
        torch.nn.utils.clip_grad_norm_(stage.parameters(), 1)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = RATE * rate_share(SCHEDULE, step, STEPS)
            optimiser.step()
            optimiser.zero_grad()
        if (step + 1) % SAVE_EVERY == 0:
            print(f"Step {step + 1}", flush=True)
            write_model(out, replace(stored, weights=network.own_weights()))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
