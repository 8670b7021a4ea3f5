"""Starts and resumes runs."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from depthcli.data.opening import open_dataset, warn_of_problems
from depthcli.errors import DepthcliError, UsageError
from depthcli.io.files import replacing
from depthcli.io.model_file import StoredModel
from depthcli.io.run_folder import RunFolder, default_run_folder
from depthcli.plugin.models import build_network, find_stored
from depthcli.progress import SILENT, Progress
from depthcli.training.config import RunConfig, make_config, overlay, read_settings, recipes_of
from depthcli.training.loop import Training
from depthcli.training.team import join_team

log = logging.getLogger("depthcli")
GENTLER = 5
"""With --init, the recipe's learning rate is divided by this: the full one would undo the weights."""
MAY_CHANGE = {"epochs", "steps", "save_every", "root", "accumulate", "validate_every", "precision"}


@dataclass(frozen=True)
class Run:
    folder: Path
    finished: bool
    """False if Ctrl-C or SIGTERM stopped it. It is saved either way."""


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
    with join_team(device) as team, ExitStack() as held:
        run_config, folder = team.from_leader(plan_run(given, out, resume) if team.leads else (None, None))
        assert run_config and folder
        dataset = open_dataset(
            run_config.data, run_config.root, stereo=run_config.spec.stereo, **run_config.data_options
        )
        warn_of_problems(dataset.problems)
        if not dataset.stereo and any(frame.camera is None for frame in dataset.frames):
            log.warning(
                "The data gives no camera, so EXIF or else a 63° view is assumed. Give --intrinsics if you can."
            )

        torch.manual_seed(run_config.seed)
        network = build_network(run_config.spec, run_config.model_options)
        if team.leads and run_config.init and not folder.state.exists():
            network.load_own_weights(_initial(run_config.init, run_config.model).weights, run_config.init)
        if team.leads:
            held.enter_context(folder.locked())
            _check_unused(folder, resume)
        training = Training(run_config, network, dataset, team, progress if team.leads else SILENT)
        if team.leads:
            with replacing(folder.config) as draft:
                draft.write_text(run_config.to_toml(), encoding="utf-8")
        precision = str(training.compute.dtype).removeprefix("torch.")
        log.info(
            "Training %s on %d frames for %d steps, on %s in %s, into %s",
            run_config.model, len(training.store), training.total, team.device, precision, folder.path,
        )  # fmt: skip
        return Run(folder.path, training.run(folder))


def plan_run(given: Mapping[str, Any], out: str | Path | None, resume: bool) -> tuple[RunConfig, RunFolder]:
    if out is None:
        named = make_config(given)
        folder = default_run_folder(named.model, named.data, resume)
    else:
        folder = RunFolder(Path(out))
    _check_unused(folder, resume)
    if folder.config.exists():
        saved = read_settings(folder.config)
        before, config = make_config(saved).settings(), make_config(overlay(saved, given))
        for name, value in config.settings().items():
            if name not in MAY_CHANGE and value != before.get(name):
                raise UsageError(
                    f"{folder.path} was started with {name} = {before.get(name)!r}; it cannot resume with {value!r}."
                )
        return config, folder
    config = make_config(given)
    if config.init:  # its weights fit only the options that it was built with
        options = _initial(config.init, config.model).card.options | recipes_of(config.spec)[config.recipe_name].options
        config = make_config(overlay({"model_options": options, "lr": config.recipe.lr / GENTLER}, given))
    return config, folder


def _initial(name: str, model: str) -> StoredModel:
    stored = find_stored(name)
    if stored.card.model != model:
        raise UsageError(f"--init {name} is a {stored.card.model} model, which cannot start a {model} run.")
    return stored


def _check_unused(folder: RunFolder, resume: bool) -> None:
    if not folder.is_blank() and not (resume and folder.is_resumable()):
        advice = "Choose another --out" + ", or add --resume to go on with it" * folder.is_resumable()
        raise DepthcliError(f"{folder.path} is not empty, and nothing in it will be overwritten. {advice}.")
