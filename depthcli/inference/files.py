"""Predicts files, folders and videos into an output folder."""

import errno
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from depthcli.errors import DepthcliError, UsageError
from depthcli.fields.keys import RIGHT
from depthcli.inference.clips import predict_clip
from depthcli.inference.formats import (
    DEFAULT_COLORMAP,
    DEFAULT_FORMATS,
    DEFAULT_MIN_CONFIDENCE,
    Style,
    parse_formats,
    possible_endings,
)
from depthcli.inference.inputs import Job, plan_jobs
from depthcli.inference.prediction import Prediction
from depthcli.inference.predictor import Predictor
from depthcli.inference.publishing import claimed_stem, drafting
from depthcli.inference.request import Request
from depthcli.inference.writers import cut_off, plan_files
from depthcli.io.colours import check_colormap
from depthcli.io.files import writing
from depthcli.kinds import Kind
from depthcli.progress import SILENT, Progress

LARGE_MAP = 2**21
"""Pixels, from which a prediction's files are worth writing side by side."""
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)
"""What would stop every later file too."""


@dataclass(frozen=True)
class Outcome:
    """What became of one input."""

    source: Path
    files: list[Path] = field(default_factory=list)
    kind: Kind | None = None
    out_of_distribution: bool = False
    assumed_fov: float | None = None
    error: str | None = None
    mended: bool = False


def write_prediction(prediction: Prediction, job: Job, formats: Sequence[str], style: Style) -> list[Path]:
    record, writers = plan_files(cut_off(prediction, style.max_depth), formats, style, job.stem.name)
    with drafting(job.stem) as drafts:
        drafts.write(writers, side_by_side=prediction.values.size > LARGE_MAP)
        with claimed_stem(job, writers) as stem:
            return drafts.publish(stem, job.source_labels | record)


def _check_writable(out: Path) -> None:
    with writing(out):
        nearest = next(folder for folder in (out, *out.absolute().parents) if folder.exists())
        tempfile.TemporaryFile(dir=nearest).close()


def predict_files(
    predictor: Predictor,
    inputs: str | Path | Sequence[str | Path],
    out: str | Path,
    formats: str | Iterable[str] | None = None,
    *,
    right: str | Path | None = None,
    intrinsics: Any = None,
    right_intrinsics: Any = None,
    fov: float | None = None,
    baseline: float | None = None,
    pair: str | None = None,
    size: int | None = None,
    colormap: str = DEFAULT_COLORMAP,
    png_scale: float | None = None,
    max_depth: float | None = None,
    min_confidence: float = DEFAULT_MIN_CONFIDENCE,
    progress: Progress = SILENT,
) -> list[Outcome]:
    """An outcome for each image and video. One that fails does not stop the rest; a full disk does."""
    request = Request.checked(intrinsics, right_intrinsics, fov, baseline, size, pair)
    predictor.check_request(("image",) if right is None else ("image", RIGHT), request)
    asked, calibration = None if formats is None else parse_formats(formats), request.calibration
    style = Style(check_colormap(colormap), png_scale, max_depth, min_confidence)
    has_baseline = predictor.kind == Kind.DISPARITY and (baseline or (calibration and calibration.baseline))
    if max_depth and not (predictor.kind == Kind.DEPTH or has_baseline):
        raise UsageError(f"--max-depth is in metres, and {predictor.name} gives {predictor.kind.unit}.")
    paths = [Path(path) for path in ([inputs] if isinstance(inputs, str | Path) else inputs)]
    _check_writable(Path(out))
    jobs = plan_jobs(paths, Path(right) if right else None, Path(out), possible_endings(asked or DEFAULT_FORMATS))

    def attempt(job: Job) -> Outcome:
        try:
            if job.is_video:
                prediction, files = predict_clip(predictor, request, job, asked or ("preview",), style, progress)
            else:
                prediction = predictor.answer(
                    request, {"image": job.source} | ({RIGHT: job.right} if job.right else {})
                )
                files = write_prediction(prediction, job, asked or DEFAULT_FORMATS, style)
        except UsageError:
            raise
        except OSError as error:
            if error.errno in NO_ROOM:
                raise
            return Outcome(job.source, error=f"{job.source}: its output cannot be written: {error.strerror or error}")
        except DepthcliError as error:
            named = str(error).startswith(str(job.source))
            return Outcome(job.source, error=str(error) if named else f"{job.source}: {error}")
        assumed = prediction.camera.long_fov if prediction.camera_source == "assumed" else None
        mended = prediction.right_warp is not None
        return Outcome(job.source, files, prediction.kind, prediction.out_of_distribution, assumed, mended=mended)

    images = [job for job in jobs if not job.is_video]
    outcomes = progress.track(predictor.map(attempt, images, len(images)), "Predicting", len(images)) if images else ()
    return [*outcomes, *(attempt(job) for job in jobs if job.is_video)]
