"""A training step of each model, beside a baseline loop or beside its own bare network."""

import multiprocessing
import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from copy import copy
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import torch

from depthcli.cli.tuning import keep_freed_memory
from depthcli.data.dataset import Dataset
from depthcli.data.opening import open_dataset
from depthcli.kernel_bench.timing import Call, seconds_per_call
from depthcli.ops.process_group import ProcessGroup
from depthcli.plugin.models import build_network
from depthcli.progress import SILENT
from depthcli.threads import core_count
from depthcli.training.config import RunConfig, make_config
from depthcli.training.loop import Training
from depthcli.training.objective import total_of
from depthcli_bench.baseline_training import PLAIN_LAYERS, baseline_steps
from depthcli_bench.comparison import Comparison, compare
from depthcli_bench.inputs import write_recording
from depthcli_bench.peers import saved_encoder

SIZES = ((640, 480), (1296, 968))
PEER = "a baseline loop"
SETTLING_STEPS = 3
"""The heap grows for so many, and faulting it in takes a third of each."""


@cache
def _config(model: str, folder: Path) -> RunConfig:
    return make_config(
        {
            "model": model,
            "model_options": saved_encoder(model, folder),
            "data": "folder",
            "steps": 10**6,
            "hold_out": False,
        }
    )


def _warm_training(model: str, dataset: Dataset, folder: Path, device: torch.device) -> Training:
    config = _config(model, folder)
    with patch.dict(os.environ, DEPTHCLI_CACHE=str(folder / "cache")):
        training = Training(
            config, build_network(config.spec, config.model_options), [dataset], ProcessGroup(device), SILENT
        )
    for step in range(config.recipe.views * training.batches.steps_per_epoch):
        training.load(training.batches.picks(step))
    return training


def _baseline(model: str, root: Path, device: torch.device) -> Iterator[float]:
    config, frames = _config(model, root.parent), open_dataset("folder", root).frames
    return baseline_steps(model, build_network(config.spec, config.model_options).to(device), config.recipe, frames)


_lasting_baseline = cache(_baseline)


def _take_baseline_step(model: str, root: Path, device: torch.device) -> None:
    next(_lasting_baseline(model, root, device))


def _steady_seconds(step: Call, device: torch.device) -> float:
    """Once what was loaded ahead is used up. Taking turns would let each side load during the other's."""
    seconds_per_call(step, 3 * core_count(), device)
    return seconds_per_call(step, 6 * core_count(), device)


def _time_baseline(model: str, root: Path, device: torch.device) -> float:
    return _steady_seconds(partial(next, _baseline(model, root, device)), device)


def _beside_the_baseline(
    model: str, root: Path, what: str, script: ProcessPoolExecutor, device: torch.device
) -> Comparison:
    ours = _warm_training(model, open_dataset("folder", root), root.parent, device)
    what = f"a step of {model}, {ours.config.recipe.batch_size} {what}"
    if device.type == "cpu":

        def theirs() -> None:
            script.submit(_take_baseline_step, model, root, device).result()

        for step in (ours.step, theirs) * SETTLING_STEPS:
            step()
        return compare(what, ours.step, PEER, theirs)
    seconds = _steady_seconds(ours.step, device)
    return Comparison(what, seconds, PEER, script.submit(_time_baseline, model, root, device).result())


def _bare_pass(training: Training) -> Call:
    views, truth = training.load(training.batches.picks(0))

    def run() -> None:
        # A copy, or the frozen features would be kept from one pass to the next.
        total_of(training.learner.objective(copy(views), truth)[0]).backward()
        training.learner.network.zero_grad()

    return run


def training(folder: Path, device: torch.device) -> Iterator[Comparison]:
    # The baseline loop is a script of its own, with the same allocator setting.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), keep_freed_memory) as script:
        for size in SIZES if device.type == "cpu" else SIZES[:1]:
            root = write_recording(folder / str(size[0]), 32, size)
            for model in (*PLAIN_LAYERS, "dino"):
                yield _beside_the_baseline(model, root, f"files of {size[0]}×{size[1]}", script, device)
    for model in ("stereo", "late-fusion"):
        ours = _warm_training(model, open_dataset("synthetic", task="stereo", rooms=8), folder, device)
        bare = _bare_pass(ours)
        what = f"a step of {model}, {ours.config.recipe.batch_size} pairs"
        yield compare(what, ours.step, "its forward and backward pass alone", bare, device)
