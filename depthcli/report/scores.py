"""An evaluation picture by picture."""

import csv
from collections.abc import Sequence
from pathlib import Path

from depthcli.data.dataset import Dataset
from depthcli.evaluation.alignment import to_metres
from depthcli.evaluation.scores import Scores
from depthcli.evaluation.sources import Source
from depthcli.geometry.arrays import size_of
from depthcli.geometry.resize import resize_image
from depthcli.io.files import replacing
from depthcli.report.sheets import prediction_sheet, write_sheet

WORST_CASES = 8


def _as_text(name: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{name}" if name.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r", "\n")) else name


def write_csv(path: Path, results: Sequence[Scores]) -> None:
    names = list(dict.fromkeys(name for scores in results for name in scores.metrics))
    with replacing(path) as draft, draft.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.writer(file)
        writer.writerow(["model", "frame", "scene", *names])
        for scores in results:
            for frame in scores.frames:
                labels = map(_as_text, (scores.model, frame.name, frame.scene))
                writer.writerow([*labels, *(f"{frame.metrics[n]:.7g}" if n in frame.metrics else "" for n in names)])


def write_worst(path: Path, source: Source, scores: Scores, dataset: Dataset) -> None:
    frames, protocol = {frame.name: frame for frame in dataset.frames}, dataset.protocol
    cases = []
    for score in scores.worst(WORST_CASES):
        frame = frames[score.name]
        pred = source.read(frame)[0]
        if not dataset.stereo:
            truth = frame.read_target()
            pred = resize_image(pred, size_of(truth))
            pred = to_metres(pred, truth, protocol.in_range(truth), source.kind, scores.alignment, protocol)
        name, value = next(iter(score.metrics.items()))
        cases.append((frame, pred, f"({name} {value:.3f})"))
    write_sheet(path, prediction_sheet(cases, "disparity" if dataset.stereo else "depth"))
