"""The training loop: load, step, record, validate, save."""

import logging
import math
import statistics
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from depthcli.data.batches import Batch, Batches, Pick
from depthcli.data.dataset import Dataset
from depthcli.data.feature_cache import FeatureCache
from depthcli.data.frames import Frame
from depthcli.data.records import stored_camera
from depthcli.data.store import FrameStore, describe_frames
from depthcli.errors import DepthcliError, UsageError
from depthcli.fields.keys import RIGHT
from depthcli.geometry.arrays import Array
from depthcli.inference.predictor import Predictor
from depthcli.inference.runtime import TorchRuntime
from depthcli.inference.view_geometry import check_labelled_pair
from depthcli.io.files import reading, replacing
from depthcli.io.model_file import StoredModel, write_model
from depthcli.io.run_folder import RunFolder
from depthcli.kinds import Kind
from depthcli.ops.process_group import ProcessGroup
from depthcli.plugin.models import new_card
from depthcli.plugin.network import Network
from depthcli.plugin.precision import choose_compute
from depthcli.plugin.recipe import Recipe
from depthcli.plugin.tensors import Views
from depthcli.progress import Progress
from depthcli.threads import in_threads
from depthcli.training.checkpoints import Checkpoint, read_checkpoint, write_checkpoint
from depthcli.training.config import RunConfig
from depthcli.training.descriptors import MetricFrame
from depthcli.training.learner import Learner
from depthcli.training.logger import RunLogger, headlines
from depthcli.training.objective import Losses, added, loss_row
from depthcli.training.scene_scale import measure_log_scale
from depthcli.training.signals import stop_requests
from depthcli.training.validation import Validation

log = logging.getLogger("depthcli")
STEPS_PER_ROW = 10
"""Losses stay on the device for this many steps, so that steps do not wait for it."""
LOADERS = 4
Loaded = tuple[list[Batch], list[list[MetricFrame | None]]]


def check_pair(frame: Frame, arrays: Mapping[str, Array]) -> None:
    try:
        if RIGHT in arrays and isinstance(frame.image, Path):  # a plugin renders its pairs rectified
            check_labelled_pair(arrays)
    except DepthcliError as error:
        raise DepthcliError(f"{frame.image}: {error}") from None


class Training:
    def __init__(
        self, config: RunConfig, network: Network, datasets: Sequence[Dataset], group: ProcessGroup, progress: Progress
    ) -> None:
        self.config, self.group, self.progress = config, group, progress
        recipe, parts = config.recipe, group.size * config.recipe.accumulate
        if recipe.batch_size < parts:
            raise UsageError(f"A batch of {recipe.batch_size} cannot be split into {parts} parts.")
        self.compute = choose_compute(network, group.device, config.precision)
        self.card = new_card(config.spec, network, config.model_options, recipe.size)
        self.stores = [
            self._open_store(
                data, data.nonempty_split("train") + ([] if recipe.hold_out else data.split("val")), recipe
            )
            for data in datasets
        ]
        weights = [choice.weight for choice in config.datasets]
        self.batches = Batches(self.stores, recipe, config.seed, network.size_multiple, group.device, weights)
        self.total = min(filter(None, (recipe.epochs * self.batches.steps_per_epoch, recipe.steps)))
        self.learner = Learner(network, self.card.kind, recipe, self.compute, group, config.seed, self.total)
        reused = recipe.views and self.total * recipe.batch_size > self.batches.frame_count * recipe.views
        self.on_cuda = group.device.type == "cuda"  # which encodes faster than features can be read back
        self.load = FeatureCache(self.batches, self._encode).load if reused and not self.on_cuda else self.batches.load
        self.upcoming = self._load_steps()
        validates = recipe.hold_out and any(dataset.split("val") for dataset in datasets)
        self.validation = Validation(datasets, self._open_store, self.learner, progress) if validates else None

        first = self.stores[0]
        sampled = first.read(list(range(0, len(first), max(1, len(first) // 8))))
        self.card = replace(self.card, fov=statistics.median_low(stored_camera(r).long_fov for r in sampled))
        self.trained_on = torch.tensor([frame.identity() for store in self.stores for frame in store.frames])
        self.data_digest = ",".join(describe_frames(store.dataset, store.frames) for store in self.stores)
        self.pending: Losses = {}
        self.note, self.has_learned = "", False

    def _open_store(self, dataset: Dataset, frames: list[Frame], recipe: Recipe) -> FrameStore:
        check = check_pair if recipe.check_pairs else None
        return FrameStore(dataset, frames, recipe, self.card.reads, self.progress, check=check)

    def start_from(self, parent: StoredModel) -> None:
        """Takes over what a model knows besides its weights."""
        self.learner.bank.inherit(parent)
        if parent.trained_on is not None:
            self.trained_on = torch.cat([self.trained_on, parent.trained_on])
        if self.config.recipe.anchor:
            self.learner.anchor_here()
            if parent.descriptors is not None and self.card.kind == Kind.DEPTH:
                self._set_log_scales(
                    self.group.from_rank_zero([measure_log_scale(self.learner, s) for s in self.stores])
                )

    def _set_log_scales(self, log_scales: list[float]) -> None:
        for store, log_scale in zip(self.stores, log_scales, strict=True):
            for same_data in (store, *(self.validation.stores.values() if self.validation else ())):
                if same_data.dataset is store.dataset:
                    same_data.log_scale = log_scale

    def run(self, folder: RunFolder) -> bool:
        """Trains from the folder's state, if it has one. Returns whether it reached the end."""
        learner, kept_bytes, logger = self.learner, self._restore(folder), None
        if self.group.is_rank_zero:
            with replacing(folder.config) as draft:
                draft.write_text(self.config.to_toml(), encoding="utf-8")
            logger = RunLogger(folder, kept_bytes, learner.step)
            if learner.step:  # the model file may have been deleted, or be a step ahead of the state
                write_model(folder.model, self._model(learner.network.own_weights()))
        if self.config.init and self.validation and not learner.step:
            self._validate(logger)
        task = self.progress.task("Training", self.total, learner.step)
        with stop_requests() as stop, closing(self.upcoming), task as advance:
            while learner.step < self.total:
                self.step()
                stopping = self._between_steps(logger, stop.is_set())
                advance(self.note)
                if stopping:
                    break
        return learner.step >= self.total

    def step(self) -> None:
        self.pending = added(self.pending, self.learner.take_step(*next(self.upcoming)))

    def _load_steps(self) -> Generator[Loaded, None, None]:
        """Starts at the first step that is asked for. A CPU has no time to spare for loading ahead."""
        steps = range(self.learner.step, self.total)
        if self.on_cuda:
            setup = partial(torch.cuda.set_device, torch.cuda.current_device())
            yield from in_threads(self._load_step, steps, LOADERS, setup)
        else:
            yield from map(self._load_step, steps)

    def _load_step(self, step: int) -> Loaded:
        picks, count = self.group.share(self.batches.picks(step)), self.config.recipe.accumulate
        parts = [picks[index::count] for index in range(count)]
        return list(map(self.load, parts)), [list(map(self._metric_frame, part)) for part in parts]

    def _metric_frame(self, pick: Pick) -> MetricFrame | None:
        store = self.stores[pick.store]
        if store.frames[pick.frame].target_kind != Kind.DEPTH:
            return None
        return MetricFrame(sum(map(len, self.stores[: pick.store])) + pick.frame, store.log_scale)

    def _due(self, step: int) -> tuple[bool, bool]:
        """Whether to validate, and whether to save, after this step."""
        epoch = self.batches.steps_per_epoch
        # Tiny datasets pause only every few epochs, or they would spend their time saving.
        period = epoch * math.ceil(STEPS_PER_ROW / epoch)
        validates = step == self.total or step % (period * self.config.recipe.validate_every) == 0
        return validates, validates or any(step % every == 0 for every in (period, self.config.save_every) if every)

    def _between_steps(self, logger: RunLogger | None, stop_requested: bool) -> bool:
        """Returns whether to stop."""
        step = self.learner.step
        validates, saves = self._due(step)
        # Ranks can agree to stop only at the steps where all of them meet anyway.
        if not (saves or step % STEPS_PER_ROW == 0 or (stop_requested and self.group.size == 1)):
            return False
        stopping, row = any(self.group.gather(stop_requested)), self._take_row()
        self.note = f"epoch {math.ceil(step / self.batches.steps_per_epoch)}, loss {row['loss']:.4f}"
        if saves or stopping:
            self.learner.bank.synchronise()
        if logger:
            logger.record(step, "train", row)
        if validates and self.validation:
            self._validate(logger)
        if logger and validates:
            self.learner.network.eval()
            logger.report(self._predictor(), (self.validation or self.stores[0]).frames)
        if logger and (saves or stopping):
            self._save(logger.folder)
        return stopping

    def _validate(self, logger: RunLogger | None) -> None:
        assert self.validation
        scores = self.validation.run(self._predictor())
        log.info("Step %d, val: %s", self.learner.step, ", ".join(f"{n} {scores[n]:.4f}" for n in headlines(scores)))
        if logger:
            logger.record(self.learner.step, "val", scores)

    def _take_row(self) -> dict[str, float]:
        terms, self.pending = self.pending, {}
        totals = self.group.add(
            torch.stack([torch.stack([t.sum.float(), t.count.float()]) for t in terms.values()])
        ).cpu()
        row = loss_row({n: t._replace(sum=s, count=c) for (n, t), (s, c) in zip(terms.items(), totals, strict=True)})
        weights = [weight.detach().sum() for weight in self.learner.network.parameters() if weight.requires_grad]
        if not (math.isfinite(row["loss"]) and torch.stack(weights).isfinite().all()):
            raise DepthcliError(
                f"The loss or the weights stopped being finite by step {self.learner.step}. "
                "The last good checkpoint, if there is one, is kept. Try a lower --lr."
            )
        if self.learner.step >= STEPS_PER_ROW and not self.has_learned and not totals[:, 1].any():
            labels = ", ".join(dict.fromkeys(key for store in self.stores for key in store.layout.labels))
            raise DepthcliError(f"The loss of {self.config.model} uses none of the data's labels: {labels}.")
        self.has_learned = self.has_learned or bool(totals[:, 1].any())
        return row

    def _checkpoint(self, metrics_bytes: int) -> Checkpoint:
        frames, settings = self.batches.frame_count, self.config.fixed_settings()
        return Checkpoint(self.learner.step, metrics_bytes, frames, settings, self.data_digest)

    def _save(self, folder: RunFolder) -> None:
        # The model goes first, so a state that says "finished" always has its model.
        write_model(folder.model, self._model(self.learner.network.own_weights()))
        log_scales = torch.tensor([store.log_scale for store in self.stores], dtype=torch.float64)
        state = self.learner.state() | {"trained_on": self.trained_on, "log_scales": log_scales}
        write_checkpoint(folder, self._checkpoint(folder.metrics.stat().st_size), state)

    def _restore(self, folder: RunFolder) -> int:
        """Returns how much of the metrics file belongs to the state. Only rank 0 needs the folder."""
        saved = self.group.from_rank_zero(read_checkpoint(folder) if self.group.is_rank_zero else None)
        self.has_learned = saved is not None
        if saved is None:
            return 0
        checkpoint, state = saved
        checkpoint.check_continues(self._checkpoint(0), self.total, folder)
        with reading(folder.state, "this run's state"):
            self.learner.restore(state, checkpoint.step, folder.state)
        self.trained_on = state.get("trained_on", self.trained_on).clone()
        if "log_scales" in state:
            self._set_log_scales(state["log_scales"].tolist())
        log.info("Resuming at step %d of %d.", checkpoint.step, self.total)
        return checkpoint.metrics_bytes

    def _encode(self, views: Views) -> Tensor | None:
        with torch.no_grad(), self.compute.autocast():
            return self.learner.network.eval().encode(views)

    def _model(self, weights: dict[str, Tensor]) -> StoredModel:
        data = "+".join(choice.name for choice in self.config.datasets)
        card = replace(
            self.card, training={"data": data, "frames": self.batches.frame_count, "steps": self.learner.step}
        )
        return StoredModel(card, weights, trained_on=self.trained_on.unique(), **self.learner.bank.records())

    def _predictor(self) -> Predictor:
        return Predictor(
            self.config.model, self._model({}), TorchRuntime(self.learner.network, self.card.size, self.compute)
        )
