"""The one evaluator, used by `depthcli eval` and by validation during training."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from depthcli.data.dataset import Dataset
from depthcli.data.frames import Frame
from depthcli.data.opening import check_inputs, warn_of_problems
from depthcli.errors import DepthcliError, RefusedPair, UsageError
from depthcli.evaluation.files import FilePredictions
from depthcli.evaluation.predictions import Predicted, Predictions, sequences_of
from depthcli.evaluation.scores import FrameScore, Scores
from depthcli.evaluation.splits import choose_frames
from depthcli.kinds import Kind
from depthcli.metrics.alignment import describe_alignment, pick_alignment
from depthcli.metrics.results import Scoring
from depthcli.plugin.fields import field_type
from depthcli.progress import SILENT, Progress

if TYPE_CHECKING:
    from depthcli.inference.predictor import Predictor
    from depthcli.ops.process_group import ProcessGroup

log = logging.getLogger("depthcli")


def describe_protocol(dataset: Dataset, split: str, kind: Kind, alignment: str) -> str:
    protocol, rules = dataset.protocol, ["mean over images"]
    if dataset.kind in (Kind.DEPTH, Kind.RELATIVE):
        farthest = f" to {protocol.farthest:g} m" if math.isfinite(protocol.farthest) else ""
        if any(frame.protocol not in (None, protocol) for frame in dataset.frames):
            farthest = " to each recording's own limit"
        clamped = f"truth from {protocol.nearest:g} m{farthest}, predictions clamped to that"
        rules = [clamped, describe_alignment(kind, alignment), "mean over images, normals pooled over pixels"]
    elif kind == Kind.INVERSE:
        rules.insert(0, describe_alignment(kind, alignment))
    elif protocol.pooled_outliers:
        rules = ["bad pixels pooled, EPE averaged over images"]
    return "; ".join([f"{dataset.name} {split}", protocol.name, *rules])


def score_frame(frame: Frame, predicted: Predicted, scoring: Scoring) -> FrameScore:
    """Each field that was both predicted and labelled scores itself."""
    score, labels = FrameScore(frame.name, frame.scene), frame.sources
    maps = {} if frame.target_kind is None else {frame.target_kind.value: predicted.values}
    for key, values in (maps | dict(predicted.fields)).items():
        if key in labels and values.size:
            score.add(field_type(key).score(values, frame.read(key), scoring))
    score.add(dict(predicted.metrics))
    return score


def frame_scoring(frame: Frame, dataset: Dataset, kind: Kind, alignment: str) -> Scoring:
    if alignment == "none" and frame.target_kind == Kind.RELATIVE:  # among labels that are otherwise in metres
        alignment = "median"
    return Scoring(frame.protocol or dataset.protocol, kind, alignment, frame.read_camera, frame.read_if_present)


def score_frames(
    source: Predictions,
    dataset: Dataset,
    split: str,
    frames: list[Frame],
    align: str | None,
    progress: Progress = SILENT,
    group: "ProcessGroup | None" = None,
) -> Scores:
    shared = source.kind.shared_with(dataset.kind or source.kind)
    alignment = pick_alignment(shared, align)

    def score(frame: Frame) -> FrameScore:
        try:
            predicted = source.read(frame)
        except RefusedPair as error:
            return FrameScore(frame.name, frame.scene, refusal=str(error))
        found = score_frame(frame, predicted, frame_scoring(frame, dataset, source.kind, alignment))
        found.out_of_distribution = predicted.out_of_distribution
        return found

    protocol = describe_protocol(dataset, split, shared, alignment)
    if source.alignment:
        protocol = protocol.replace(describe_alignment(shared, "none"), source.alignment)
    scores = Scores(
        source.name, protocol, source.alignment or alignment, headline=dataset.protocol.headline, data=dataset.name
    )
    scores.in_metres = dataset.kind == Kind.DEPTH
    parts = sequences_of(frames) if source.is_sequential else [[frame] for frame in frames]
    mine = [frame for part in (group.share(parts) if group else parts) for frame in part]
    for frame_score in progress.track(source.map(score, mine, len(mine)), "Scoring", len(mine)):
        scores.add(frame_score)
    if group and group.size > 1:
        scores, *others = group.gather(scores)
        scores.absorb(others)
        order = {frame.name: at for at, frame in enumerate(frames)}
        scores.frames.sort(key=lambda frame: order[frame.name])
    return scores


def compare(
    sources: Sequence[Predictions], dataset: Dataset, split: str | None, align: str | None = None,
    progress: Progress = SILENT, group: "ProcessGroup | None" = None,
) -> list[Scores]:  # fmt: skip
    """Scores each source on the frames that all of them cover."""
    for source in sources:
        if source.model:
            check_inputs(dataset, source.model.card.reads)
    split, everything = choose_frames(dataset, split, sources)
    frames = [frame for frame in everything if all(source.covers(frame) for source in sources)]
    if not frames and any(source.is_sequential for source in sources):
        raise UsageError(f"This {dataset.name} data has no frames with both a pose and depth in metres.")
    if missing := len(everything) - len(frames):
        example = next(f.name for f in everything if not all(source.covers(f) for source in sources))
        log.warning(
            "%d of %d frames, such as %s, have no prediction and are left out.", missing, len(everything), example
        )
    results = [score_frames(source, dataset, split, frames, align, progress, group) for source in sources]
    if refusals := {name: cause for scores in results for name, cause in scores.refusals.items()}:
        warn_of_problems([f"{name}: {cause}" for name, cause in refusals.items()])
        log.warning("%d of %d pairs were refused and are left out.", len(refusals), len(frames))
    for scores in results:
        scores.missing, scores.refusals = missing, refusals
        scores.frames = [frame for frame in scores.frames if frame.name not in refusals]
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
    if model is not None and predictions is None:
        from depthcli.evaluation.models import ModelPredictions  # only this needs torch

        return compare([ModelPredictions(model)], dataset, split, align)[0]
    if model is None and predictions is not None:
        return compare([FilePredictions(Path(predictions), dataset, split)], dataset, split, align)[0]
    raise UsageError("Give either a model or a folder of predictions.")
