"""The one evaluator, used by `depthcli eval` and by validation during training."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from depthcli.data.dataset import Dataset, Frame
from depthcli.errors import DepthcliError, UsageError
from depthcli.evaluation.alignment import describe_alignment, pick_alignment
from depthcli.evaluation.frames import FrameScore, score_frame
from depthcli.evaluation.scores import Scores
from depthcli.evaluation.sources import FileSource, ModelSource, Source
from depthcli.progress import SILENT, Progress

if TYPE_CHECKING:
    from depthcli.inference.predictor import Predictor


def default_split(dataset: Dataset, predictors: Sequence["Predictor"] = ()) -> str:
    """The official held-out frames; failing those, all that no model here was trained on."""
    if dataset.has_official_splits:
        return "test" if dataset.split("test") else "val"
    trained_on = {predictor.model.card.training.get("data") for predictor in predictors}
    return "val" if dataset.name in trained_on else "all"


def describe_protocol(dataset: Dataset, split: str, kind: str, alignment: str) -> str:
    protocol = dataset.protocol
    if dataset.stereo:
        rules = ["bad pixels pooled, EPE averaged over pictures" if protocol.pooled_outliers else "mean over pictures"]
    else:
        farthest = f" to {protocol.farthest:g} m" if math.isfinite(protocol.farthest) else ""
        rules = [f"truth from {protocol.nearest:g} m{farthest}, predictions clamped to that"]
        rules += [describe_alignment(kind, alignment), "mean over pictures, normals pooled over pixels"]
    return "; ".join([f"{dataset.name} {split}", protocol.name, *rules])


def score_frames(
    source: Source, dataset: Dataset, split: str, frames: list[Frame], align: str | None, progress: Progress = SILENT
) -> Scores:
    if (source.kind == "disparity") != dataset.stereo:
        raise UsageError(f"{source.name} predicts {source.kind}, which the {dataset.name} data here cannot score.")
    alignment = pick_alignment(source.kind, align)

    def score(frame: Frame) -> tuple[FrameScore, str]:
        values, kind = source.read(frame)
        return score_frame(frame, values, source.kind, alignment, dataset.protocol), kind

    scores = Scores(source.name, describe_protocol(dataset, split, source.kind, alignment), alignment)
    for frame_score, kind in progress.track(source.map(score, frames, len(frames)), "Scoring", len(frames)):
        scores.add(frame_score)
        scores.unfamiliar += kind != source.kind
    return scores


def compare(
    sources: Sequence[Source], dataset: Dataset, split: str, align: str | None = None, progress: Progress = SILENT
) -> list[Scores]:
    """Scores each source on the frames that all of them cover."""
    everything = dataset.nonempty_split(split)
    frames = [frame for frame in everything if all(source.covers(frame) for source in sources)]
    if missing := len(everything) - len(frames):
        example = next(f.name for f in everything if not all(source.covers(f) for source in sources))
        message = "%d of %d frames, such as %s, have no prediction and are left out."
        logging.getLogger("depthcli").warning(message, missing, len(everything), example)
    results = [score_frames(source, dataset, split, frames, align, progress) for source in sources]
    for scores in results:
        scores.missing = missing
        if not scores.count:
            raise DepthcliError(f"None of the {len(frames)} frames has a pixel to score ({scores.protocol}).")
    return results


def evaluate(
    model: "Predictor | None",
    dataset: Dataset,
    split: str | None = None,
    *,
    predictions: str | Path | None = None,
    align: str | None = None,
) -> Scores:
    """Scores a model from `depthcli.load`, or with `model=None` a folder of predictions."""
    if (model is None) == (predictions is None):
        raise UsageError("Give either a model or a folder of predictions.")
    split = split or default_split(dataset, [model] if model else [])
    source = (
        ModelSource(model) if model else FileSource(Path(predictions or ""), dataset, dataset.nonempty_split(split))
    )
    return compare([source], dataset, split, align)[0]
