"""Predicts files, folders and videos into an output folder."""

import errno
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from depthcli.errors import DepthcliError, UsageError
from depthcli.fields.keys import GUIDE, RIGHT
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
from depthcli.inference.resuming import finished_files, settings_digest
from depthcli.inference.writers import cut_off, plan_files
from depthcli.io.colours import check_colormap
from depthcli.io.files import writing
from depthcli.kinds import Kind
from depthcli.ops.process_group import ProcessGroup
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
    skipped: bool = False
    """It was done already."""
    guide_scale: float | None = None


def write_prediction(prediction: Prediction, job: Job, formats: Sequence[str], style: Style) -> list[Path]:
    record, writers = plan_files(cut_off(prediction, style.max_depth), formats, style, job.stem.name)
    with drafting(job.stem) as drafts:
        drafts.write(writers, side_by_side=prediction.values.size > LARGE_MAP)
        with claimed_stem(job, writers) as stem:
            return drafts.publish(stem, job.labels | record)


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
    guide: str | Path | None = None,
    guide_scale: float | None = None,
    known: Iterable[Any] | None = None,
    colormap: str = DEFAULT_COLORMAP,
    png_scale: float | None = None,
    max_depth: float | None = None,
    min_confidence: float = DEFAULT_MIN_CONFIDENCE,
    resume: bool = False,
    group: ProcessGroup | None = None,
    progress: Progress = SILENT,
) -> list[Outcome]:
    """An outcome for each image and video. One that fails does not stop the rest; a full disk does.

    The processes of a `group` share the inputs, and each gets all the outcomes.
    """
    request = Request.checked(intrinsics, right_intrinsics, fov, baseline, size, pair, guide_scale, known)
    predictor.check_request([key for key, one in {"image": True, RIGHT: right, GUIDE: guide}.items() if one], request)
    asked, calibration = None if formats is None else parse_formats(formats), request.calibration
    style = Style(check_colormap(colormap), png_scale, max_depth, min_confidence)
    has_baseline = predictor.kind == Kind.DISPARITY and (baseline or (calibration and calibration.baseline))
    if max_depth and not (predictor.kind == Kind.DEPTH or has_baseline or guide or request.known):
        raise UsageError(f"--max-depth is in metres, and {predictor.name} gives {predictor.kind.unit}.")
    paths = [Path(path) for path in ([inputs] if isinstance(inputs, str | Path) else inputs)]
    _check_writable(Path(out))
    endings = possible_endings(asked or DEFAULT_FORMATS)
    jobs = plan_jobs(paths, Path(right) if right else None, Path(out), endings, Path(guide) if guide else None)
    settings = settings_digest(predictor, request, style)

    def attempt(job: Job) -> Outcome:
        job, wanted = replace(job, settings=settings), asked or (("preview",) if job.is_video else DEFAULT_FORMATS)
        if resume and (done := finished_files(job, wanted)):
            return Outcome(job.source, done, skipped=True)
        try:
            if job.is_video:
                prediction, files = predict_clip(predictor, request, job, wanted, style, progress)
            else:
                sources = {"image": job.source, RIGHT: job.right, GUIDE: job.guide}
                prediction = predictor.answer(request, {key: path for key, path in sources.items() if path})
                files = write_prediction(prediction, job, wanted, style)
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
        return Outcome(
            job.source, files, prediction.kind, prediction.out_of_distribution, assumed, mended=mended,
            guide_scale=prediction.guidance.scale if prediction.guidance else None,
        )  # fmt: skip

    jobs.sort(key=lambda job: job.is_video)
    group = group or ProcessGroup(predictor.runtime.device)
    mine = group.share(group.from_rank_zero(jobs))
    images = [job for job in mine if not job.is_video]
    outcomes = progress.track(predictor.map(attempt, images, len(images)), "Predicting", len(images)) if images else ()
    return group.collect([*outcomes, *(attempt(job) for job in mine if job.is_video)])
