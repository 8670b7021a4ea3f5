"""The frames of a video or a folder, with any guides and poses that go with them."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from depthcli.errors import DepthcliError
from depthcli.geometry.arrays import Array
from depthcli.inference.guide_folders import GuideFolder, without_guides
from depthcli.inference.inputs import media_in
from depthcli.io.calibration import Calibration
from depthcli.io.poses import Posed, is_rigid
from depthcli.io.video import VIDEO_SUFFIXES, Video

MOST_FRAMES = 20_000
LARGEST_GAP = 0.021
"""Seconds between a frame and its pose."""


@dataclass(frozen=True)
class Shot:
    name: str
    """The stem of its outputs."""
    time: float
    guide: Path | None = None
    pose: Array | None = None
    calibration: Calibration | None = None


@dataclass(frozen=True)
class Footage:
    shots: list[Shot]
    images: Callable[[], Iterator[Any]]
    """A path or an array for each shot."""
    files: list[Path]
    is_video: bool = False


def open_footage(source: Path, guide: Path | None, out: Path) -> Footage:
    if not source.exists():
        raise DepthcliError(f"{source}: there is no such file or folder")
    if guide and not guide.is_dir():
        raise DepthcliError(f"{guide}: --guide takes a folder of depth maps, named as the frames are")
    guides = GuideFolder(guide) if guide else None
    if source.is_dir():
        footage = _folder(source, guides, out)
    elif source.suffix.lower() in VIDEO_SUFFIXES:
        footage = _video(source, guides)
    else:
        raise DepthcliError(
            f"{source}: this is not a video or a folder. For one image, use `depthcli predict --format glb`."
        )
    if guide and not any(shot.guide for shot in footage.shots):
        raise DepthcliError(f"{guide}: none of its files is named as a frame is, such as {footage.shots[0].name}.png")
    return footage


def _check_count(source: Path, count: int) -> None:
    if not 2 <= count <= MOST_FRAMES:
        raise DepthcliError(f"{source}: a reconstruction takes 2 to {MOST_FRAMES:,} frames, not {count:,}")


def _video(path: Path, guides: GuideFolder | None) -> Footage:
    video = Video(path)
    _check_count(path, video.count)
    shots = [
        Shot(f"{number:06d}", time, guides.of_frame(number) if guides else None)
        for number, time in enumerate(video.times)
    ]
    return Footage(shots, lambda: (frame.pixels for frame in video.frames()), [path], is_video=True)


def _folder(folder: Path, guides: GuideFolder | None, out: Path) -> Footage:
    apart = guides.folder.resolve() if guides and guides.folder.resolve() != folder.resolve() else None
    paths = [path for path in media_in(folder, out.resolve()) if path.suffix.lower() not in VIDEO_SUFFIXES]
    paths = [path for path in paths if not (apart and path.resolve().is_relative_to(apart))]
    found = {path: guides.find(path, path.relative_to(folder)) if guides else None for path in paths}
    paths = list(without_guides(found))
    if len(parents := dict.fromkeys(path.parent for path in paths)) > 1:
        raise DepthcliError(f"{folder}: its images lie in several folders. Name one, such as {next(iter(parents))}.")
    _check_count(folder, len(paths))
    stems = Counter(path.stem.casefold() for path in paths)
    are_times = len(stems) == len(paths) and all(re.fullmatch(r"[0-9]{1,15}(\.[0-9]+)?", stem) for stem in stems)
    paths = sorted(paths, key=lambda path: float(path.stem)) if are_times else paths
    shots = [
        Shot(
            path.stem if stems[path.stem.casefold()] == 1 else path.name,
            float(path.stem) if are_times else at,
            found[path],
        )
        for at, path in enumerate(paths)
    ]
    return Footage(shots, lambda: iter(paths), paths)


def with_poses(footage: Footage, poses: list[Posed], source: Path) -> Footage:
    """By name, else by time, by frame number or by order. A frame with no pose keeps None."""
    found = _by_name(footage, poses) if poses[0].name else _by_time(footage, poses)
    shots = [
        replace(shot, pose=one.pose, calibration=one.calibration) if one and is_rigid(one.pose) else shot
        for shot, one in zip(footage.shots, found, strict=True)
    ]
    if sum(shot.pose is not None for shot in shots) < 2:
        theirs = poses[0].name or ("a bare matrix" if poses[0].time is None else f"time {poses[0].time}")
        raise DepthcliError(
            f"{source}: its {len(poses)} poses do not pair with the {len(shots)} frames. Its first is {theirs}, "
            f"and the first frame is {shots[0].name}, at time {shots[0].time:g}."
        )
    return replace(footage, shots=shots)


def _by_name(footage: Footage, poses: list[Posed]) -> list[Posed | None]:
    named = defaultdict(list)
    for one in poses:
        path = PurePosixPath(str(one.name))
        for key in {
            path.name,
            path.stem,
            f"{int(path.stem):06d}" if footage.is_video and path.stem.isdecimal() else "",
        }:
            named[key].append(one)
    return [named[shot.name][0] if len(named[shot.name]) == 1 else None for shot in footage.shots]


def _by_time(footage: Footage, poses: list[Posed]) -> list[Posed | None]:
    if poses[0].time is not None:
        ordered = sorted(poses, key=lambda one: one.time or 0)
        times = np.array([one.time for one in ordered])
        by_number = footage.is_video and (times == times.round()).all()
        wanted = np.arange(len(footage.shots)) if by_number else np.array([shot.time for shot in footage.shots])
        nearest = np.searchsorted((times[1:] + times[:-1]) / 2, wanted)
        is_near = np.abs(times[nearest] - wanted) <= LARGEST_GAP
        if is_near.all() or len(poses) != len(wanted):
            return [ordered[at] if near else None for at, near in zip(nearest, is_near, strict=True)]
    return [*poses] if len(poses) == len(footage.shots) else [None] * len(footage.shots)
