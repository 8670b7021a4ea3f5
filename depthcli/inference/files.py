"""Predicts files, folders and videos into an output folder."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from depthcli.errors import DepthcliError, UsageError
from depthcli.inference.clips import predict_clip
from depthcli.inference.formats import DEFAULT_FORMATS, parse_formats, possible_endings
from depthcli.inference.inputs import Job, plan_jobs
from depthcli.inference.predictor import Predictor
from depthcli.inference.writers import write_prediction
from depthcli.io.calibration import as_calibration
from depthcli.progress import SILENT, Progress


@dataclass(frozen=True)
class Outcome:
    """What became of one input."""

    source: Path
    files: list[Path] = field(default_factory=list)
    kind: str | None = None
    assumed_fov: float | None = None
    error: str | None = None


def predict_files(
    predictor: Predictor,
    inputs: Sequence[str | Path],
    out: str | Path,
    formats: str | Iterable[str] | None = None,
    *,
    right: str | Path | None = None,
    intrinsics: Any = None,
    fov: float | None = None,
    baseline: float | None = None,
    size: int | None = None,
    progress: Progress = SILENT,
) -> Iterator[Outcome]:
    """Yields an outcome for each picture and video. One that fails does not stop the rest."""
    predictor.check_request(right is not None, intrinsics, fov, baseline, size)
    asked = None if formats is None else parse_formats(formats)
    calibration = None if intrinsics is None else as_calibration(intrinsics)
    predict = partial(predictor.predict, intrinsics=calibration, fov=fov, baseline=baseline, size=size)
    endings = possible_endings(asked or DEFAULT_FORMATS)
    jobs = plan_jobs([Path(path) for path in inputs], Path(right) if right else None, Path(out), endings)

    def attempt(job: Job) -> Outcome:
        try:
            if job.is_video and job.right:
                raise DepthcliError("stereo takes pictures, not video; extract the frames to two folders")
            if job.is_video:
                prediction, files = predict_clip(predictor, predict, job, asked or ("preview",), progress)
            else:
                prediction = predict(job.source, job.right)
                files = write_prediction(prediction, job.stem, asked or DEFAULT_FORMATS, job.source_label)
        except UsageError:
            raise
        except (DepthcliError, OSError) as error:
            named = str(error).startswith(str(job.source))
            return Outcome(job.source, error=str(error) if named else f"{job.source}: {error}")
        assumed = prediction.camera.long_fov if prediction.camera_source == "assumed" else None
        return Outcome(job.source, files, prediction.kind, assumed)

    if pictures := [job for job in jobs if not job.is_video]:
        yield from progress.track(predictor.map(attempt, pictures, len(pictures)), "Predicting", len(pictures))
    yield from (attempt(job) for job in jobs if job.is_video)
