"""The training loop: load, step, record, validate, save."""

import logging
import math
import signal
import statistics
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor

from depthcli.data.augment import stored_camera
from depthcli.data.batches import Batches, EncodedViews
from depthcli.data.dataset import Dataset
from depthcli.data.store import FrameStore
from depthcli.errors import DepthcliError, UsageError
from depthcli.inference.predictor import Predictor
from depthcli.io.model_file import ModelCard, read_tensors
from depthcli.io.run_folder import RunFolder
from depthcli.ops.devices import pick_compute
from depthcli.plugin.models import Model, trained_card
from depthcli.plugin.network import Network, Views
from depthcli.progress import Progress
from depthcli.training.config import RunConfig
from depthcli.training.journal import Journal
from depthcli.training.learner import Learner
from depthcli.training.team import Team
from depthcli.training.validation import Validation, loss_row

log = logging.getLogger("depthcli")
HEADLINES = ("loss", "abs_rel", "delta1", "epe", "bad2")
STEPS_PER_ROW = 10
"""Losses stay on the device for this many steps, so that steps do not wait for it."""


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Set by Ctrl-C or SIGTERM, which would otherwise end the process in the middle of a step."""
    requested = threading.Event()
    signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, lambda *_: requested.set()) for number in signals}
    try:
        yield requested
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


class Training:
    def __init__(self, config: RunConfig, network: Network, dataset: Dataset, team: Team, progress: Progress) -> None:
        self.config, self.team, self.progress = config, team, progress
        recipe = config.recipe
        if recipe.batch_size < team.size * recipe.accumulate:
            raise UsageError(
                f"A batch of {recipe.batch_size} cannot be split into {team.size * recipe.accumulate} parts."
            )
        self.compute = pick_compute(team.device, config.precision, network.bfloat16_safe)

        frames = dataset.nonempty_split("train") + ([] if recipe.hold_out else dataset.split("val"))
        self.store = FrameStore(dataset, frames, recipe, progress)
        self.batches = Batches(self.store, recipe, config.seed, bool(network.size_multiple), team.device)
        self.total = min(filter(None, (recipe.epochs * self.batches.steps_per_epoch, recipe.steps)))
        self.learner = Learner(network, recipe, self.compute, team, config.seed, self.total)
        reused = recipe.views and self.total * recipe.batch_size > len(self.store) * recipe.views
        self.load = EncodedViews(self.batches, self._encode).load if reused else self.batches.load
        self.validation = (
            Validation(dataset, self.learner, progress) if recipe.hold_out and dataset.split("val") else None
        )

        sampled = self.store.read(list(range(0, len(self.store), max(1, len(self.store) // 8))))
        self.fov = statistics.median_low(stored_camera(record).long_fov for record in sampled)
        self.pending: dict[str, Tensor] = {}
        self.pending_steps = 0
        self.note = ""

    def run(self, folder: RunFolder) -> bool:
        """Trains from the folder's state, if it has one. Returns whether it reached the end."""
        learner = self.learner
        kept_bytes = self._restore(folder)
        journal = Journal(folder, kept_bytes, learner.step) if self.team.leads else None
        with stop_requests() as stop, self.progress.task("Training", self.total, learner.step) as advance:
            while learner.step < self.total:
                self.step()
                stopping = self._between_steps(journal, stop.is_set())
                advance(self.note)
                if stopping:
                    break
        return learner.step >= self.total

    def step(self) -> None:
        picks = self.team.share(self.batches.picks(self.learner.step))
        count = self.config.recipe.accumulate
        parts = [picks[index::count] for index in range(count)]
        terms = self.learner.take_step(
            [self.load(part) for part in parts], [[frame for frame, _ in part] for part in parts]
        )
        self.pending = {name: term + self.pending.get(name, 0) for name, term in terms.items()}
        self.pending_steps += 1

    def _due(self, step: int) -> tuple[bool, bool]:
        """Whether to validate, and whether to save, after this step."""
        epoch = self.batches.steps_per_epoch
        # Tiny datasets pause only every few epochs, or they would spend their time saving.
        period = epoch * math.ceil(STEPS_PER_ROW / epoch)
        validates = step == self.total or step % (period * self.config.recipe.validate_every) == 0
        return validates, validates or any(step % every == 0 for every in (period, self.config.save_every) if every)

    def _between_steps(self, journal: Journal | None, stop_requested: bool) -> bool:
        """Returns whether to stop."""
        step = self.learner.step
        validates, saves = self._due(step)
        # A team can agree to stop only at the steps where all of it meets anyway.
        if not (saves or step % STEPS_PER_ROW == 0 or (stop_requested and self.team.size == 1)):
            return False
        stopping = any(self.team.gather(stop_requested))

        rows = {"train": self._take_row()}
        self.note = f"epoch {math.ceil(step / self.batches.steps_per_epoch)}, loss {rows['train']['loss']:.4f}"
        if validates and self.validation:
            rows["val"] = scores = self.validation.run(self._predictor())
            log.info("Step %d, val: %s", step, ", ".join(f"{n} {scores[n]:.4f}" for n in HEADLINES if n in scores))
        if journal:
            for split, row in rows.items():
                journal.record(step, split, row)
            if validates:
                journal.report(self._predictor(), (self.validation or self.store).frames)
            if saves or stopping:
                journal.save(self.learner, self._card(), {"frames": len(self.store)})
        return stopping

    def _take_row(self) -> dict[str, float]:
        sums = self.team.add(torch.stack(list(self.pending.values())))
        row = loss_row(dict(zip(self.pending, (sums / self.pending_steps).cpu(), strict=True)), self.learner)
        self.pending, self.pending_steps = {}, 0
        weights = [weight.detach().sum() for weight in self.learner.network.parameters() if weight.requires_grad]
        if not (math.isfinite(row["loss"]) and torch.stack(weights).isfinite().all()):
            raise DepthcliError(
                f"The loss or the weights stopped being finite by step {self.learner.step}. "
                "The last good checkpoint, if there is one, is kept. Try a lower --lr."
            )
        return row

    def _restore(self, folder: RunFolder) -> int:
        """Returns how much of the metrics file belongs to the state. Only the leader needs the folder."""
        saved = self.team.from_leader(read_tensors(folder.state) if self.team.leads and folder.state.exists() else None)
        if saved is None:
            return 0
        state, header = saved
        if header["frames"] != len(self.store):
            raise DepthcliError(
                f"{folder.path}: it was trained on {header['frames']} frames, and there are now {len(self.store)}. "
                f"To go on with the changed data, start a new run with --init {folder.path}."
            )
        self.learner.restore(state, header["step"], folder.state)
        log.info("Resuming at step %d of %d.", header["step"], self.total)
        return int(header["metrics_bytes"])

    def _encode(self, views: Views) -> Tensor | None:
        with torch.no_grad(), self.compute.autocast():
            return self.learner.network.encode(views)

    def _card(self) -> ModelCard:
        config = self.config
        card = trained_card(config.spec, self.learner.network, config.model_options, config.recipe.size)
        return replace(
            card, fov=self.fov, training={"data": config.data, "frames": len(self.store), "steps": self.learner.step}
        )

    def _predictor(self) -> Predictor:
        return Predictor(
            Model(self.config.model, self.learner.network, self._card(), self.learner.familiar), self.compute
        )
