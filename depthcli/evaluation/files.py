"""Predictions from files that any tool wrote."""

import json
import logging
import re
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np

from depthcli.data.dataset import Dataset
from depthcli.data.frames import Frame
from depthcli.errors import DepthcliError
from depthcli.evaluation.predictions import Predicted, Predictions
from depthcli.evaluation.splits import choose_frames
from depthcli.geometry.arrays import Array
from depthcli.io.files import read_text, reading, walk
from depthcli.io.images import IMAGE_SUFFIXES
from depthcli.io.maps import read_stored
from depthcli.io.sidecar import beside, read_sidecar, record_of
from depthcli.kinds import Kind
from depthcli.plugin.fields import field_type

SUFFIXES = ("npy", "pfm", "exr", "png")
"""Most exact first."""
PREDICTION = re.compile(rf"(.+)\.({'|'.join(Kind)})\.({'|'.join(SUFFIXES)})", re.IGNORECASE | re.DOTALL)
WRONG_UNIT = 2.5
Found = dict[tuple[str, ...], tuple[Path, Kind]]


class FilePredictions(Predictions):
    """A folder of <image stem>.<kind>.npy, .pfm, .exr or .png, flat or mirroring the dataset's tree."""

    def __init__(self, folder: Path, dataset: Dataset, split: str | None, png_scale: float | None = None) -> None:
        self.name, self.png_scale, self.warned = str(folder), png_scale, False
        frames, task = choose_frames(dataset, split)[1], (dataset.kind or Kind.DEPTH).task
        found = prediction_files(folder, task) or prediction_files(folder, Kind.DEPTH.task)
        self.files = _match(found, dataset.frames, {frame.name for frame in frames})
        if not self.files:
            raise DepthcliError(
                f"{folder}: none of its {len(found)} predictions matches a frame with ground truth. Expected "
                f"names like {Path(frames[0].name).name}.<kind>.npy or .png, where the kind is "
                f"{' or '.join(kind for kind in Kind if kind.task == task)}."
            )
        kinds = {kind for _, kind in self.files.values()}
        if Kind.INVERSE in kinds and len(kinds) > 1:
            raise DepthcliError(f"{folder}: it mixes inverse depth with other kinds. Score them separately.")
        # A metric model calls out-of-distribution images relative. Aligning only those would flatter it.
        self.kind = min(kinds, key=lambda kind: kind.unknowns)

    def covers(self, frame: Frame) -> bool:
        return frame.name in self.files

    def read(self, frame: Frame) -> Predicted:
        path, kind = self.files[frame.name]
        stem, stored = _stem(path), read_stored(path, coarse=kind == Kind.INVERSE)
        own = record_of(stem, path.name)
        if stored.dtype.kind == "f":
            values = stored.astype(np.float32, copy=False)
            if not np.isfinite(values).all():
                values = np.nan_to_num(values, posinf=0 if kind.grows_nearer else np.inf, neginf=0)
        else:
            values = np.divide(
                stored,
                np.float32(self._scale(path, kind, own) or self._guess(path, kind, stored, frame)),
                dtype=np.float32,
            )
            if own and not kind.grows_nearer:  # `predict` stores zero only for what is too far
                values[stored == 0] = np.inf
        sky = beside(stem, "sky.png")
        fields = {"sky": field_type("sky").read(sky, 1)} if "sky" in frame.fields and sky.exists() else {}
        if not (own and own.get("rectified")):  # the truth is read undistorted
            moved = partial(frame.views[0].undistorted, smooth=False)
            values, fields = moved(values), {name: moved(one) for name, one in fields.items()}
        return Predicted(values, fields, kind != self.kind)

    def _scale(self, path: Path, kind: Kind, own: dict[str, object] | None) -> float | None:
        if self.png_scale:
            return self.png_scale
        sidecar = beside(_stem(path), "json")
        if own or sidecar.exists():
            with reading(sidecar, "JSON with a png_scale"):
                keys = own or json.loads(read_text(sidecar))
                scale = float(keys.get(f"{kind}_png_scale") or keys["png_scale"])  # type: ignore[arg-type]
                if not 0 < scale < np.inf:
                    raise ValueError(f"it cannot be {scale}")
                return scale
        return None

    def _guess(self, path: Path, kind: Kind, stored: Array, frame: Frame) -> float:
        """The usual scale, unless the first map is then so far from its truth that it must have another."""
        if not self.warned and not kind.unknowns and kind == frame.target_kind:
            self.warned, truth = True, frame.read_target()
            ratio = (
                np.median(stored[stored > 0]) / kind.png_scale / np.median(truth[truth > 0])
                if stored.any() and truth.any()
                else 1
            )
            if not 1 / WRONG_UNIT < ratio < WRONG_UNIT:
                raise DepthcliError(
                    f"{path}: at the usual {kind.png_scale} units it is {ratio:.2g} times the truth. Give --png-scale."
                )
            message = "%s has no JSON beside it, so %d units are taken for one of its %s. --png-scale sets another."
            logging.getLogger("depthcli").warning(message, path, kind.png_scale, kind.unit)
        return kind.png_scale


def _stem(path: Path) -> Path:
    return path.with_suffix("").with_suffix("")


def _latest(paths: list[Path]) -> list[Path]:
    """Of several files for one image, those that the last run of `predict` wrote, if it wrote any."""
    current = (read_sidecar(_stem(paths[0])) or {}).get("files", ()) if len(paths) > 1 else ()
    return [path for path in paths if path.name in current] or paths


def prediction_files(folder: Path, task: str) -> Found:
    if not folder.is_dir():
        raise DepthcliError(f"{folder}: there is no such folder")
    by_image: dict[tuple[str, ...], dict[Path, Kind]] = defaultdict(dict)
    for parent, _, names in walk(folder):
        matches = filter(None, map(PREDICTION.fullmatch, names))
        for match in sorted(matches, key=lambda match: SUFFIXES.index(match[3].lower())):
            stem, kind = Path(match[1]), Kind(match[2].lower())
            if kind.task == task:
                name = stem.stem if stem.suffix.lower() in IMAGE_SUFFIXES else stem.name
                by_image[*parent.relative_to(folder).parts, name][parent / match[0]] = kind
    found: Found = {}
    for key, kinds in by_image.items():
        best, *others = _latest(list(kinds))
        if rivals := [path for path in others if kinds[path] != kinds[best]]:
            raise DepthcliError(f"{best} and {rivals[0].name} predict the same image. Remove one.")
        found[key] = best, kinds[best]
    return found


def _match(found: Found, frames: list[Frame], wanted: set[str]) -> dict[str, tuple[Path, Kind]]:
    """Gives each file to the frame with which its path shares the longest ending."""
    by_ending = defaultdict(list)
    for frame in frames:
        parts = tuple(frame.name.split("/"))
        for start in range(len(parts)):
            by_ending[parts[start:]].append(frame.name)
    matched: dict[str, tuple[Path, Kind]] = {}
    for parts, file in found.items():
        endings = (parts[start:] for start in range(len(parts)) if parts[start:] in by_ending)
        names = [name for name in by_ending.get(next(endings, ()), ()) if name in wanted]
        if len(names) > 1:
            raise DepthcliError(f"{file[0]}: this could be {names[0]} or {names[1]}. Keep the dataset's folders.")
        if names and matched.setdefault(names[0], file) != file:
            raise DepthcliError(f"{matched[names[0]][0]} and {file[0]} both predict {names[0]}. Remove one.")
    return matched
