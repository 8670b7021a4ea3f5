"""Starts and resumes runs."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from depthcli.data.choices import DataChoice
from depthcli.data.dataset import Dataset
from depthcli.data.opening import check_inputs, open_dataset, warn_of_problems
from depthcli.errors import DepthcliError, UsageError
from depthcli.io.model_file import StoredModel
from depthcli.io.run_folder import RunFolder, claim_new_folder, latest_folder
from depthcli.kinds import Kind
from depthcli.ops.process_group import join_group
from depthcli.plugin.models import build_network, find_stored, saved_options, spec_of
from depthcli.plugin.network import Network
from depthcli.progress import SILENT, Progress
from depthcli.training.checkpoints import check_same_settings
from depthcli.training.config import RunConfig, make_config, overlay, read_settings, recipes_of
from depthcli.training.logger import compare_with_start
from depthcli.training.loop import Training

log = logging.getLogger("depthcli")
GENTLER = 5
"""With --init, the recipe's learning rate is divided by this: the full one would undo the weights."""


@dataclass(frozen=True)
class Run:
    folder: Path
    finished: bool
    """False if Ctrl-C or SIGTERM stopped it. It is saved either way."""
    got_worse: bool = False
    """It validates worse than the model that it started from."""


def train(
    model: str | None = None,
    *,
    out: str | Path | None = None,
    config: str | Path | None = None,
    resume: bool = False,
    device: str | None = None,
    progress: Progress = SILENT,
    **settings: Any,
) -> Run:
    """Trains a model. `settings` are the keys of a run's config.toml, and override those in `config`."""
    given = overlay(read_settings(Path(config)) if config else {}, {"model": model, **settings})
    with join_group(device) as group, ExitStack() as held:
        run_config, folder = group.from_rank_zero(plan_run(given, out, resume) if group.is_rank_zero else (None, None))
        assert run_config
        datasets = [_open(choice, run_config) for choice in run_config.datasets]
        torch.manual_seed(run_config.seed)
        network = build_network(run_config.spec, run_config.model_options)
        parent = None
        if group.is_rank_zero:
            if run_config.init and not (folder and folder.state.exists()):
                parent = _initial(run_config.init, run_config)
                _load_parent(network, parent, run_config)
            if folder:
                held.enter_context(folder.locked())
                _check_unused(folder, resume)
            else:
                folder = held.enter_context(claim_new_folder(run_config.label))
        folder = group.from_rank_zero(folder)
        assert folder

        training = Training(run_config, network, datasets, group, progress if group.is_rank_zero else SILENT)
        if parent := group.from_rank_zero(parent):
            training.start_from(parent)
        log.info(
            "Training %s on %d frames for %d steps, on %s in %s, into %s",
            run_config.model, training.batches.frame_count, training.total, group.device,
            training.compute.precision, folder.path,
        )  # fmt: skip
        finished = training.run(folder)
        worse = bool(
            finished and group.is_rank_zero and run_config.init and compare_with_start(folder, run_config.init)
        )
        return Run(folder.path, finished, worse)


def plan_run(given: Mapping[str, Any], out: str | Path | None, resume: bool) -> tuple[RunConfig, RunFolder | None]:
    """There is no folder yet for a new run that names none."""
    folder = RunFolder(Path(out)) if out is not None else latest_folder(make_config(given).label) if resume else None
    if folder:
        _check_unused(folder, resume)
    if folder and folder.config.exists():
        saved = read_settings(folder.config)
        before, config = make_config(saved).fixed_settings(), make_config(overlay(saved, given))
        check_same_settings(before, config.fixed_settings(), folder)
        return config, folder
    config = make_config(given)
    if config.init:  # its weights fit only the options that it was built with
        card = _initial(config.init, config).card
        options = saved_options(config.spec, card, config.init)
        for name, value in recipes_of(config.spec)[config.recipe_name].options.items():
            # A recipe may add layers, but with fewer some weights would have no place.
            options[name] = max(value, options.get(name) or value) if type(value) is int else value
        inherited = {"model_options": options, "size": card.size, "lr": config.recipe.lr / GENTLER}
        config = make_config(overlay(inherited, given))
    return config, folder


def _open(choice: DataChoice, config: RunConfig) -> Dataset:
    dataset = open_dataset(choice.name, choice.root, **choice.options)
    warn_of_problems(dataset.problems)
    if not choice.hold_out:
        dataset = dataset.replace(frames=[replace(f, split="train") if f.split == "val" else f for f in dataset])
    check_inputs(dataset, config.spec.reads)
    if any(frame.camera is None and frame.target_kind == Kind.DEPTH for frame in dataset.frames):
        log.warning("The data gives no camera, so EXIF or else a 63° view is assumed. Give --intrinsics if you can.")
    return dataset


def _initial(name: str, config: RunConfig) -> StoredModel:
    stored = find_stored(name)
    if spec_of(stored.card, name).factory != config.spec.factory:
        raise UsageError(f"--init {name} is a {stored.card.model} model, which cannot start a {config.model} run.")
    return stored


def _load_parent(network: Network, parent: StoredModel, config: RunConfig) -> None:
    """Layers that this run's options add to the parent's start afresh."""
    before = saved_options(config.spec, parent.card, config.init)
    reshaped = any(config.model_options[name] != value for name, value in before.items())
    network.load_own_weights((network.own_weights() if reshaped else {}) | parent.weights, config.init)


def _check_unused(folder: RunFolder, resume: bool) -> None:
    if not folder.is_blank() and not (resume and folder.is_resumable()):
        advice = (
            "Choose another --out, or add --resume to go on with it"
            if folder.is_resumable()
            else "Choose another --out"
        )
        raise DepthcliError(f"{folder.path} is not empty, and nothing in it will be overwritten. {advice}.")
