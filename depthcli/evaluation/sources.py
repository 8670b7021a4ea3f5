"""Where predictions come from: a model, or files that any tool wrote."""

import json
import logging
import re
import typing
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from depthcli.data.dataset import Dataset, Frame
from depthcli.errors import DepthcliError
from depthcli.geometry.arrays import Array, size_of
from depthcli.inference.formats import PNG_SCALES, beside
from depthcli.io.files import read_text, reading, walk
from depthcli.io.images import IMAGE_SUFFIXES
from depthcli.io.maps import read_stored
from depthcli.plugin.specs import UNITS
from depthcli.progress import in_threads

if TYPE_CHECKING:
    from depthcli.inference.predictor import Predictor

T = TypeVar("T")
R = TypeVar("R")
SUFFIXES = ("npy", "pfm", "png")
"""Most exact first."""
PREDICTION = re.compile(rf"(.+)\.({'|'.join(UNITS)})\.({'|'.join(SUFFIXES)})", re.IGNORECASE | re.DOTALL)


class Source(typing.Protocol):
    name: str
    kind: str

    def covers(self, frame: Frame) -> bool: ...

    def read(self, frame: Frame) -> tuple[Array, str]:
        """The values, and the kind that this picture was given."""

    def map(self, job: Callable[[T], R], items: Iterable[T], count: int) -> Iterator[R]: ...


class ModelSource:
    def __init__(self, predictor: "Predictor", same_view: bool = False, size: int | None = None) -> None:
        self.predictor, self.same_view, self.size = predictor, same_view, size
        self.name, self.kind = predictor.name + " (same view)" * same_view, predictor.kind

    def covers(self, frame: Frame) -> bool:
        return True

    def read(self, frame: Frame) -> tuple[Array, str]:
        picture = frame.read_picture()
        right = picture if self.same_view else frame.read_right()
        camera = frame.read_camera(size_of(picture.pixels))
        prediction = self.predictor.predict(picture, right, intrinsics=camera, size=self.size)
        return prediction.values, prediction.kind

    def map(self, job: Callable[[T], R], items: Iterable[T], count: int) -> Iterator[R]:
        return self.predictor.map(job, items, count)


class FileSource:
    """A folder of <image stem>.<kind>.npy, .pfm or .png, flat or mirroring the dataset's tree."""

    def __init__(self, folder: Path, dataset: Dataset, frames: list[Frame], png_scale: float | None = None) -> None:
        self.name, self.png_scale, self.warned = str(folder), png_scale, False
        found = _prediction_files(folder, dataset.stereo)
        self.files = _match(found, dataset.frames, {frame.name for frame in frames})
        if not self.files:
            kinds = "disparity" if dataset.stereo else "depth, relative or inverse"
            raise DepthcliError(
                f"{folder}: none of its {len(found)} predictions matches a frame with ground truth. Expected "
                f"names like {Path(frames[0].name).name}.<kind>.npy or .png, where the kind is {kinds}."
            )
        kinds_found = {kind for _, kind in self.files.values()}
        if "inverse" in kinds_found and len(kinds_found) > 1:
            raise DepthcliError(f"{folder}: it mixes inverse depth with other kinds. Score them separately.")
        # A metric model calls unfamiliar pictures relative. Aligning only those would flatter it.
        self.kind = min(kinds_found)

    def covers(self, frame: Frame) -> bool:
        return frame.name in self.files

    def read(self, frame: Frame) -> tuple[Array, str]:
        path, kind = self.files[frame.name]
        stored = read_stored(path)
        if stored.dtype.kind == "f":
            values = stored.astype(np.float32, copy=False)
            return (values if np.isfinite(values).all() else np.nan_to_num(values, posinf=0, neginf=0)), kind
        return np.divide(stored, np.float32(self._scale(path, kind)), dtype=np.float32), kind

    def map(self, job: Callable[[T], R], items: Iterable[T], count: int) -> Iterator[R]:
        return in_threads(job, items)

    def _scale(self, path: Path, kind: str) -> float:
        if self.png_scale:
            return self.png_scale
        record = beside(path.with_suffix("").with_suffix(""), "json")
        if record.exists():
            with reading(record, "JSON with a png_scale"):
                keys = json.loads(read_text(record))
                return float(keys.get(f"{kind}_png_scale") or keys["png_scale"])
        if not self.warned and kind in ("depth", "disparity"):
            self.warned = True
            message = "%s has no JSON beside it, so %d units are taken for one of its %s. --png-scale sets another."
            logging.getLogger("depthcli").warning(message, path, PNG_SCALES[kind], UNITS[kind])
        return PNG_SCALES[kind]


def _prediction_files(folder: Path, stereo: bool) -> dict[tuple[str, ...], tuple[Path, str]]:
    if not folder.is_dir():
        raise DepthcliError(f"{folder}: there is no such folder")
    found: dict[tuple[str, ...], tuple[Path, str]] = {}
    for parent, _, names in walk(folder):
        matches = filter(None, map(PREDICTION.fullmatch, names))
        for match in sorted(matches, key=lambda match: SUFFIXES.index(match[3].lower())):
            stem, kind = Path(match[1]), match[2].lower()
            if (kind == "disparity") == stereo:
                name = stem.stem if stem.suffix.lower() in IMAGE_SUFFIXES else stem.name
                key = (*parent.relative_to(folder).parts, name)
                if found.setdefault(key, (parent / match[0], kind))[1] != kind:
                    raise DepthcliError(f"{found[key][0]} and {match[0]} predict the same picture. Remove one.")
    return found


def _match(
    found: dict[tuple[str, ...], tuple[Path, str]], frames: list[Frame], wanted: set[str]
) -> dict[str, tuple[Path, str]]:
    """Gives each file to the frame with which its path shares the longest ending."""
    by_ending = defaultdict(list)
    for frame in frames:
        parts = tuple(frame.name.split("/"))
        for start in range(len(parts)):
            by_ending[parts[start:]].append(frame.name)
    matched: dict[str, tuple[Path, str]] = {}
    for parts, file in found.items():
        endings = (parts[start:] for start in range(len(parts)) if parts[start:] in by_ending)
        names = [name for name in by_ending.get(next(endings, ()), ()) if name in wanted]
        if len(names) > 1:
            raise DepthcliError(f"{file[0]}: this could be {names[0]} or {names[1]}. Keep the dataset's folders.")
        if names and matched.setdefault(names[0], file) != file:
            raise DepthcliError(f"{matched[names[0]][0]} and {file[0]} both predict {names[0]}. Remove one.")
    return matched


def holds_disparity(folder: Path) -> bool:
    return bool(_prediction_files(folder, stereo=True))
