"""An evaluation image by image."""

import csv
from collections.abc import Sequence
from pathlib import Path

from depthcli.data.dataset import Dataset
from depthcli.evaluation.predictions import Predictions
from depthcli.evaluation.scores import Scores
from depthcli.io.files import check_replaceable, replacing, starts_with
from depthcli.report.sheets import prediction_sheet, write_sheet
from depthcli.text import printable

WORST_CASES = 8


def _as_text(name: str) -> str:
    """A spreadsheet would run a cell that starts like a formula, and a terminal obey its escape codes."""
    name = printable(name)
    return f"'{name}" if name.lstrip(" ").startswith(("=", "+", "-", "@", "\n")) else name


def check_csv_path(path: Path) -> None:
    check_replaceable(path, "a table of scores", lambda path: starts_with(path, "model,frame,scene,"))


def write_csv(path: Path, results: Sequence[Scores]) -> None:
    names = list(dict.fromkeys(name for scores in results for name in scores.metrics))
    with replacing(path) as draft, draft.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.writer(file)
        writer.writerow(["model", "frame", "scene", *names, "data"])
        for scores in results:
            for frame in scores.frames:
                labels = map(_as_text, (scores.model, frame.name, frame.scene))
                values = (f"{frame.metrics[name]:.7g}" if name in frame.metrics else "" for name in names)
                writer.writerow([*labels, *values, _as_text(scores.data)])


def write_worst(path: Path, source: Predictions, scores: Scores, dataset: Dataset) -> None:
    frames, name, cases = {frame.name: frame for frame in dataset}, next(iter(scores.metrics)), []
    for score in scores.worst(WORST_CASES):
        frame = frames[score.name]
        cases.append((frame, source.read(frame).values, f"({name} {score.metrics[name]:.3f})"))
    write_sheet(path, prediction_sheet(cases, source.kind, dataset.protocol, scores.alignment))
