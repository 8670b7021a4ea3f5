"""All that a run writes to its folder as it goes."""

import os
from contextlib import suppress
from typing import Any

from depthcli.data.dataset import Frame
from depthcli.evaluation.sources import ModelSource
from depthcli.inference.predictor import Predictor
from depthcli.io.model_file import ModelCard, StoredModel, write_model, write_tensors
from depthcli.io.run_folder import RunFolder
from depthcli.report.runs import write_report
from depthcli.report.sheets import prediction_sheet, write_sheet
from depthcli.training.learner import Learner

SAMPLE_ROWS = 4


class Journal:
    def __init__(self, folder: RunFolder, kept_bytes: int, step: int) -> None:
        """Drops the rows after the checkpoint that the run starts from: they will be made again."""
        self.folder = folder
        folder.metrics.touch()
        if not folder.state.exists():
            folder.saving_first.touch()
        os.truncate(folder.metrics, min(kept_bytes, folder.metrics.stat().st_size))
        self.board = None
        with suppress(ImportError):
            from torch.utils.tensorboard import SummaryWriter

            self.board = SummaryWriter(str(folder.path / "tensorboard"), purge_step=step + 1)

    def record(self, step: int, split: str, values: dict[str, float]) -> None:
        self.folder.append_row({"step": step, "split": split, **values})
        if self.board:
            for name, value in values.items():
                self.board.add_scalar(f"{split}/{name}", value, step)

    def save(self, learner: Learner, card: ModelCard, notes: dict[str, Any]) -> None:
        # The model goes first, so a state that says "finished" always has its model.
        write_model(self.folder.model, StoredModel(card, learner.network.own_weights(), learner.familiar))
        header = {"step": learner.step, "metrics_bytes": self.folder.metrics.stat().st_size, **notes}
        write_tensors(self.folder.state, learner.state(), header)
        self.folder.saving_first.unlink(missing_ok=True)

    def report(self, predictor: Predictor, frames: list[Frame]) -> None:
        predictor.model.network.eval()
        shown = frames[:: max(1, len(frames) // SAMPLE_ROWS)][:SAMPLE_ROWS]
        cases = [(frame, ModelSource(predictor).read(frame)[0], "") for frame in shown]
        write_sheet(self.folder.samples, prediction_sheet(cases, predictor.kind))
        write_report([self.folder], self.folder.report)
        if self.board:
            self.board.flush()
