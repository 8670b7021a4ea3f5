"""Cameras as people type them, and as datasets' calibration files hold them."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from depthcli.errors import DepthcliError
from depthcli.geometry.arrays import Size
from depthcli.geometry.camera import Camera
from depthcli.io.files import read_text, read_toml, reading

EXPECTED = "fx,fy,cx,cy in pixels, one focal length, or a 3×3, 3×4 or 4×4 matrix"
TOKEN = re.compile(r"[a-z]\w*|[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?", re.ASCII)
NAMED_VALUES = {"fx", "fy", "cx", "cy", "cam0", "width", "height", "baseline", "fov", "scale"}
KITTI_PAIRS = (("p_rect_02", "p_rect_03"), ("p2", "p3"))


@dataclass(frozen=True)
class Calibration:
    """What is known of a camera before the picture is opened."""

    fx: float
    fy: float
    centre: tuple[float, float] | None = None
    size: Size | None = None
    baseline: float | None = None
    """In metres."""
    doffs: float = 0

    def camera(self, size: Size) -> Camera:
        """The camera for a picture of this size, rescaled if the calibration states another."""
        width, height = self.size or size
        if abs(width * size[1] / (height * size[0]) - 1) > 0.02:
            raise DepthcliError(
                f"The intrinsics are for {width}×{height}, which is not the shape of this "
                f"{size[0]}×{size[1]} picture. Was it cropped or turned?"
            )
        cx, cy = self.centre or ((width - 1) / 2, (height - 1) / 2)
        return Camera(self.fx, self.fy, cx, cy, width, height).checked().resized(size)


@dataclass(frozen=True)
class FieldOfView:
    """A centred camera, by the degrees that it sees across the picture."""

    degrees: float

    def camera(self, size: Size) -> Camera:
        return Camera.from_fov(self.degrees, size)


def as_calibration(source: Any) -> Calibration:
    """From a Camera, numbers, a matrix, text such as "525,525,320,240", or the path of a file."""
    if isinstance(source, Calibration):
        return source
    if isinstance(source, Camera):
        return Calibration(source.fx, source.fy, (source.cx, source.cy), source.size)
    if isinstance(source, Path) or (isinstance(source, str) and os.path.isfile(source)):  # noqa: PTH113
        return read_calibration(Path(source))
    try:
        return _from_numbers(_numbers(source))
    except (ValueError, TypeError):
        raise DepthcliError(f"Intrinsics must be {EXPECTED}, or a file that holds them; not {source!r}.") from None


def read_calibration(path: Path) -> Calibration:
    """Reads a matrix, named values in text, JSON or TOML, or Middlebury's or KITTI's calibration."""
    with reading(path, "a camera"):
        if path.suffix.lower() == ".toml":
            return calibration_from_keys(read_toml(path))
        text = re.sub(r"#.*", "", read_text(path)).strip()
        if text.startswith("{"):
            return calibration_from_keys(json.loads(text))
        named = _named_numbers(text)
        if len(named) == 1 and not named.keys() & NAMED_VALUES:  # bare numbers, or under a title
            return _from_numbers(*named.values())
        return calibration_from_keys(named)


def _named_numbers(text: str) -> dict[str, list[float]]:
    """Each run of numbers, under the word before it or under a row of headings. Punctuation is ignored."""
    named: dict[str, list[float]] = {}
    words = [""]
    for is_word, run in groupby(TOKEN.findall(text.lower()), key=lambda token: token[0].isalpha()):
        if is_word:
            words = list(run)
            continue
        numbers = [float(token) for token in run]
        headings = words[-len(numbers) :]
        is_table = "fx" in headings and len(headings) == len(numbers)
        for name, values in zip(headings, ([n] for n in numbers), strict=True) if is_table else [(words[-1], numbers)]:
            if named.setdefault(name, values) != values and name in ("fx", "fy", "cx", "cy"):
                raise ValueError(f"it gives {name} twice")
    return named


def calibration_from_keys(entries: Mapping[str, Any]) -> Calibration:
    keys = {key.lower(): value for key, value in entries.items()}

    def one(key: str) -> float:
        values = _numbers(keys[key])
        if len(values) != 1:
            raise ValueError(f"{key} must be one number, with a point for decimals, not {keys[key]!r}")
        return values[0]

    size = (int(one("width")), int(one("height"))) if {"width", "height"} <= keys.keys() else None
    if size and min(size) < 1:
        raise ValueError("width and height must be positive")
    baseline = one("baseline") if "baseline" in keys else None
    doffs = one("doffs") if "doffs" in keys else 0
    if "cam0" in keys:  # Middlebury, whose baseline is in millimetres
        values, baseline = _numbers(keys["cam0"]), baseline and baseline / 1000
    elif pair := next((pair for pair in KITTI_PAIRS if pair[0] in keys), None):
        values = _numbers(keys[pair[0]])
        baseline = (values[3] - _numbers(keys[pair[1]])[3]) / values[0] if pair[1] in keys else None
    elif "fx" in keys:
        if ("cx" in keys) != ("cy" in keys):
            raise ValueError("give both cx and cy, or neither")
        centre = (one("cx"), one("cy")) if "cx" in keys else None
        return Calibration(one("fx"), one("fy" if "fy" in keys else "fx"), centre, size, baseline, doffs)
    elif matrix := next((key for key in ("intrinsics", "k", "camera_matrix") if key in keys), None):
        values = _numbers(keys[matrix])
    else:
        raise ValueError(f"it names neither fx, fy, cx and cy nor a matrix; expected {EXPECTED}")
    found = _from_numbers(values)
    return Calibration(found.fx, found.fy, found.centre, size, baseline, doffs)


def _numbers(source: Any) -> list[float]:
    if isinstance(source, str):
        source = re.findall(r"[^\s,;\[\]()\"']+", source)
    return [float(value) for value in np.ravel(np.asarray(source, dtype=float))]


def _from_numbers(values: Sequence[float]) -> Calibration:
    if len(values) == 1:
        return Calibration(values[0], values[0])
    if len(values) == 4:
        return Calibration(values[0], values[1], (values[2], values[3]))
    if len(values) in (9, 12, 16):
        k = np.reshape(values, (-1, 3 if len(values) == 9 else 4))
        if k[1, 0] == 0 and k[2, :3].tolist() == [0, 0, 1]:
            return Calibration(float(k[0, 0]), float(k[1, 1]), (float(k[0, 2]), float(k[1, 2])))
    raise ValueError(f"found {len(values)} numbers, but expected {EXPECTED}, with points for decimals")
