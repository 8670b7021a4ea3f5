"""Finds what to predict, and gives each input a name for its outputs that harms no other file."""

import itertools
import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from depthcli.errors import DepthcliError, UsageError
from depthcli.inference.formats import VIDEO_FRAMES, VIDEOS, is_own_output
from depthcli.inference.guide_folders import GuideFolder, without_guides
from depthcli.io.files import walk
from depthcli.io.images import IMAGE_SUFFIXES
from depthcli.io.sidecar import beside, read_sidecar, records_in
from depthcli.io.video import VIDEO_SUFFIXES

UNREMARKABLE = frozenset(
    {".json", ".txt", ".md", ".csv", ".toml", ".yaml", ".yml", ".xml", ".xmp", ".aae", ".ini", ".db"}
)
"""What nobody would expect to be predicted."""


@dataclass(frozen=True)
class Job:
    source: Path
    stem: Path
    """Outputs are this, a dot, and their ending."""
    right: Path | None = None
    guide: Path | None = None
    """For a video, a folder of them, or the first frame's."""
    settings: str = ""
    """A digest of all that its outputs depend on, besides its files."""

    @property
    def labels(self) -> dict[str, str]:
        return self.source_labels | {"settings": self.settings}

    @property
    def is_video(self) -> bool:
        return self.source.suffix.lower() in VIDEO_SUFFIXES

    @property
    def source_label(self) -> str:
        return self.source_labels["source"]

    @cached_property
    def source_labels(self) -> dict[str, str]:
        """Relative to the outputs, so that they survive a move of both and name no home folder."""
        paths, home = {"source": self.source, "right": self.right, "guide": self.guide}, self.stem.parent.resolve()
        return {key: Path(os.path.relpath(path.resolve(), home)).as_posix() for key, path in paths.items() if path}

    def stems(self) -> Iterator[Path]:
        """Its own, and those to fall back on."""
        yield self.stem
        yield (named := self.stem.with_name(self.source.name))
        for number in itertools.count(2):
            yield named.with_name(f"{named.name}-{number}")

    def may_write(self, stem: Path, endings: Iterable[str]) -> bool:
        """Whether each file would be new, or this input's own from an earlier run."""
        records = records_in(read_sidecar(stem))
        mine = records and records[0].get("source") == self.source_label
        own = {beside(stem, "json").name, *(name for record in records for name in record["files"])} if mine else set()
        paths = (beside(stem, ending) for ending in ("json", *endings))
        return all(path.name in own or not os.path.lexists(path) for path in paths)


def media_in(folder: Path, but: Path | None = None) -> list[Path]:
    """`but` is a folder to leave out, since guides are images too."""
    media, others = [], Counter[str]()
    for path in (parent / name for parent, _, names in walk(folder) for name in names):
        suffix = path.suffix.lower()
        if suffix in UNREMARKABLE or is_own_output(path) or (but and path.resolve().is_relative_to(but)):
            continue
        if suffix in IMAGE_SUFFIXES | VIDEO_SUFFIXES:
            media.append(path)
        else:
            others[suffix or "no suffix"] += 1
    if others:
        kinds = ", ".join(f"{count} {suffix}" for suffix, count in others.most_common(8))
        logging.getLogger("depthcli").warning("%s: passed over what is not a known image or video: %s.", folder, kinds)
    if not media:
        raise DepthcliError(f"{folder}: there are no images or videos in it")
    return media


def _find(inputs: Sequence[Path], but: Path | None) -> dict[Path, Path]:
    """Each file, and its path below the output folder."""
    # Several inputs may be a shell's *.png, which sweeps up an earlier run's outputs.
    given = [path for path in inputs if len(inputs) == 1 or not is_own_output(path)]
    found: dict[str, tuple[Path, Path]] = {}
    for path in given:
        top = path.parent if not path.is_dir() else path if len(given) == 1 else None
        for file in media_in(path, but) if path.is_dir() else [path]:
            below = file.relative_to(top) if top else path.resolve().name / file.relative_to(path)
            found.setdefault(os.path.abspath(file), (file, below))  # noqa: PTH100  (two links are two inputs)
    counts = Counter(below for _, below in found.values())
    return {
        file: below if counts[below] == 1 else file.absolute().parent.name / below for file, below in found.values()
    }


def _right_views(lefts: dict[Path, Path], inputs: Sequence[Path], right: Path) -> dict[Path, Path]:
    if len(inputs) != 1 or inputs[0].is_dir() != right.is_dir():
        raise UsageError("--right goes with one left image, or is a folder that goes with one folder.")
    if not right.is_dir():
        return dict.fromkeys(lefts, right)
    by_stem = {path.relative_to(right).with_suffix(""): path for path in media_in(right)}
    # With no match, the path that is missing is kept so that the error names it.
    return {
        left: right / below if (right / below).exists() else by_stem.get(below.with_suffix(""), right / below)
        for left, below in lefts.items()
    }


def _guides(files: dict[Path, Path], guide: Path) -> dict[Path, Path]:
    """Inputs that are themselves guides are left out. With no match, a missing path is kept for the error to name."""
    if not guide.exists():
        raise DepthcliError(f"{guide}: there is no such file or folder")
    if not guide.is_dir():
        if len(files) > 1:
            raise UsageError("One guide goes with one input. For several, --guide takes a folder.")
        return dict.fromkeys(files, guide)
    folder = GuideFolder(guide)
    found = {
        source: guide if source.suffix.lower() in VIDEO_SUFFIXES else folder.find(source, below)
        for source, below in files.items()
    }
    return {
        source: path or guide / f"{files[source].with_suffix('')}.png" for source, path in without_guides(found).items()
    }


def plan_jobs(
    inputs: Sequence[Path], right: Path | None, out: Path, endings: set[str], guide: Path | None = None
) -> list[Job]:
    among_inputs = guide and any(path.resolve() == guide.resolve() for path in inputs)
    files = _find(inputs, guide.resolve() if guide and guide.is_dir() and not among_inputs else None)
    guides = _guides(files, guide) if guide else {}
    files = {source: below for source, below in files.items() if not guide or source in guides}
    rights = _right_views(files, inputs, right) if right else {}
    # Names are compared without case, as macOS and Windows do.
    stem_counts = Counter(str(below.with_suffix("")).casefold() for below in files.values())
    taken: set[str] = set()
    jobs = []
    for source, below in files.items():
        shares_stem = stem_counts[str(below.with_suffix("")).casefold()] > 1
        job = Job(
            source, out / (below if shares_stem else below.with_suffix("")), rights.get(source), guides.get(source)
        )
        wanted = (*VIDEOS.values(), VIDEO_FRAMES) if job.is_video else endings
        stem = next(s for s in job.stems() if str(s).casefold() not in taken and job.may_write(s, wanted))
        taken.add(str(stem).casefold())
        jobs.append(replace(job, stem=stem))
    return jobs
