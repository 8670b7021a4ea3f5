"""Finds what to predict, and gives each input a name for its outputs that harms no other file."""

import itertools
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from depthcli.errors import DepthcliError, UsageError
from depthcli.inference.formats import VIDEO_FRAMES, VIDEO_PREVIEW, beside, is_own_output, read_record
from depthcli.io.files import walk
from depthcli.io.images import IMAGE_SUFFIXES
from depthcli.io.video import VIDEO_SUFFIXES


@dataclass(frozen=True)
class Job:
    source: Path
    stem: Path
    """Outputs are this, a dot, and their ending."""
    right: Path | None = None

    @property
    def is_video(self) -> bool:
        return self.source.suffix.lower() in VIDEO_SUFFIXES

    @property
    def source_label(self) -> str:
        """Relative to the outputs, so that it survives a move of both and names no home folder."""
        return Path(os.path.relpath(self.source.resolve(), self.stem.parent.resolve())).as_posix()


def _media_in(folder: Path) -> list[Path]:
    found = (parent / name for parent, _, names in walk(folder) for name in names)
    media = [p for p in found if p.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES and not is_own_output(p)]
    if not media:
        raise DepthcliError(f"{folder}: there are no pictures or videos in it")
    return media


def _find(inputs: Sequence[Path]) -> dict[Path, Path]:
    """Each file, and its path below the output folder."""
    # Several inputs may be a shell's *.png, which sweeps up an earlier run's outputs.
    given = [path for path in inputs if len(inputs) == 1 or not is_own_output(path)]
    found: dict[str, tuple[Path, Path]] = {}
    for path in given:
        top = path.parent if not path.is_dir() else path if len(given) == 1 else None
        for file in _media_in(path) if path.is_dir() else [path]:
            below = file.relative_to(top) if top else path.resolve().name / file.relative_to(path)
            found.setdefault(os.path.abspath(file), (file, below))  # noqa: PTH100  (two links are two inputs)
    counts = Counter(below for _, below in found.values())
    return {
        file: below if counts[below] == 1 else file.absolute().parent.name / below for file, below in found.values()
    }


def _right_views(lefts: dict[Path, Path], inputs: Sequence[Path], right: Path) -> dict[Path, Path]:
    if len(inputs) != 1 or inputs[0].is_dir() != right.is_dir():
        raise UsageError("--right goes with one left picture, or is a folder that goes with one folder.")
    if not right.is_dir():
        return dict.fromkeys(lefts, right)
    by_stem = {path.relative_to(right).with_suffix(""): path for path in _media_in(right)}
    # With no match, the path that is missing is kept so that the error names it.
    return {
        left: right / below if (right / below).exists() else by_stem.get(below.with_suffix(""), right / below)
        for left, below in lefts.items()
    }


def _stems(below: Path, shares_stem: bool) -> Iterator[Path]:
    if not shares_stem:
        yield below.with_suffix("")
    yield below
    for number in itertools.count(2):
        yield below.with_name(f"{below.name}-{number}")


def _is_free(job: Job, endings: set[str]) -> bool:
    """Whether every file that the job might write is new, or its own from an earlier run."""
    record = read_record(job.stem)
    own = [*record["files"], f"{job.stem.name}.json"] if record and record.get("source") == job.source_label else []
    endings = {"json", VIDEO_PREVIEW, VIDEO_FRAMES} if job.is_video else endings
    paths = (beside(job.stem, ending) for ending in endings)
    return all(path.name in own or not os.path.lexists(path) for path in paths)


def plan_jobs(inputs: Sequence[Path], right: Path | None, out: Path, endings: set[str]) -> list[Job]:
    files = _find(inputs)
    rights = _right_views(files, inputs, right) if right else {}
    # Names are compared without case, as macOS and Windows do.
    stem_counts = Counter(str(below.with_suffix("")).casefold() for below in files.values())
    taken: set[str] = set()
    jobs = []
    for source, below in files.items():
        for stem in _stems(below, stem_counts[str(below.with_suffix("")).casefold()] > 1):
            job = Job(source, out / stem, rights.get(source))
            if str(stem).casefold() not in taken and _is_free(job, endings):
                taken.add(str(stem).casefold())
                jobs.append(job)
                break
    return jobs
