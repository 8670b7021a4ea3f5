"""The rows, samples and report that a run writes as it goes."""

import logging
import os
from collections.abc import Mapping
from contextlib import suppress

from depthcli.data.frames import Frame
from depthcli.errors import RefusedPair
from depthcli.evaluation.models import ModelPredictions
from depthcli.inference.predictor import Predictor
from depthcli.io.run_folder import RunFolder
from depthcli.report.runs import CHARTED_SCORES, write_report
from depthcli.report.sheets import prediction_sheet, write_sheet

log = logging.getLogger("depthcli")
SAMPLE_ROWS = 4
ERRORS = ("abs_rel", "epe", "misordered", "loss")
"""The first of these that a run has decides whether it got worse."""


def headlines(row: Mapping[str, float]) -> list[str]:
    return [name for name in row if name.rpartition("/")[2] in ("loss", *CHARTED_SCORES)]


def compare_with_start(folder: RunFolder, start: str) -> bool:
    """Shows the validation scores before and after fine-tuning. Returns whether they got worse."""
    rows = [row for row in folder.read_rows() if row["split"] == "val"]
    if len(rows) < 2 or rows[0]["step"]:
        log.warning("The run was not validated at its start, so whether it is better than %s is unknown.", start)
        return False
    before, after = rows[0], rows[-1]
    shown = [name for name in headlines(before) if name in after]
    log.info("Before and after, val: %s", ", ".join(f"{n} {before[n]:.4f} → {after[n]:.4f}" for n in shown))
    name = next(name for name in ERRORS if name in shown)
    if worse := after[name] > before[name]:
        message = "This model validates worse than %s, which it started from: %s %.4f, up from %.4f."
        log.warning(message, start, name, after[name], before[name])
    return bool(worse)


class RunLogger:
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

    def report(self, predictor: Predictor, frames: list[Frame]) -> None:
        frames, cases = [frame for frame in frames if frame.target_kind], []
        for frame in frames[:: max(1, len(frames) // SAMPLE_ROWS)][:SAMPLE_ROWS]:
            with suppress(RefusedPair):
                cases.append((frame, ModelPredictions(predictor).read(frame).values, ""))
        if cases:
            write_sheet(self.folder.samples, prediction_sheet(cases, predictor.kind))
        write_report([self.folder], self.folder.report)
        if self.board:
            self.board.flush()
