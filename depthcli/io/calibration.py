"""Cameras as people type them, and as datasets' calibration files hold them."""

import logging
import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from depthcli.errors import DepthcliError, UsageError
from depthcli.geometry.arrays import Size
from depthcli.geometry.camera import Camera
from depthcli.io.camera_files import flattened, read_entries
from depthcli.io.files import reading

Keys = Mapping[str, Any]
EXPECTED = "fx,fy,cx,cy in pixels, one focal length, or a 3×3, 3×4 or 4×4 matrix"
KITTI_PAIRS = (("prect02", "prect03"), ("p2", "p3"))
OPENCV_PAIRS = (("k1", "k2"), ("m1", "m2"), ("cameramatrix1", "cameramatrix2"), ("p1", "p2"))
NOT_PINHOLE = re.compile(r"fisheye|equidistant|kannala|omni|equirectangular", re.IGNORECASE)
NARROWEST_BASELINE, WIDEST_BASELINE = 0.001, 5
"""In metres. Larger numbers are the centimetres and millimetres of ordinary rigs."""
METRES_IN = {"mm": 0.001, "cm": 0.01, "m": 1}
NOTICEABLE_DISTORTION = 0.02
"""The share by which a lens moves the corners."""
OFF_CENTRE = 1.4
"""A principal point this many times too near or far along a side belongs to another image size."""


@dataclass(frozen=True)
class Calibration:
    """What is known of a camera before the image is opened."""

    fx: float
    fy: float
    centre: tuple[float, float] | None = None
    size: Size | None = None
    baseline: float | None = None
    """In metres."""
    doffs: float = 0
    lone_width: int | None = None
    lone_height: int | None = None
    """Where only one side is stated, the other follows the image's shape."""
    distortion: tuple[float, ...] = ()
    """The file's coefficients, unless all are zero. They are not applied."""
    path: Path | None = field(default=None, compare=False)

    def camera(self, size: Size) -> Camera:
        """The camera for an image of this size, rescaled if the calibration states another."""
        width, height = self.calibrated_size(size)
        image = f"this {size[0]}×{size[1]} image"
        if abs(width * size[1] / (height * size[0]) - 1) > 0.02:
            raise DepthcliError(
                f"The intrinsics are for {width}×{height}, which is not the shape of {image}. Was it cropped or turned?"
            )
        cx, cy = self.centre or ((width - 1) / 2, (height - 1) / 2)
        camera = Camera(self.fx, self.fy, cx, cy, width, height).checked()
        across, down = (2 * cx + 1) / width, (2 * cy + 1) / height
        resized = math.isclose(across, down, rel_tol=0.15) and not 1 / OFF_CENTRE < across < OFF_CENTRE
        turned = (self.lone_width or self.lone_height) and not down / OFF_CENTRE < across < down * OFF_CENTRE
        if self.path and not self.size and (resized or turned):
            raise DepthcliError(
                f"{self.path}: the principal point ({cx:g}, {cy:g}) suggests a size near {2 * cx:.0f}×{2 * cy:.0f}, "
                f"not {image}'s. Add the `width` and `height` that the camera was calibrated at."
            )
        return camera.resized(size)

    def calibrated_size(self, size: Size) -> Size:
        """The size whose pixels the intrinsics and `doffs` are in, given the image's."""
        if self.lone_width:
            return self.lone_width, max(1, round(size[1] * self.lone_width / size[0]))
        if self.lone_height:
            return max(1, round(size[0] * self.lone_height / size[1])), self.lone_height
        return self.size or size


@dataclass(frozen=True)
class FieldOfView:
    """A centred camera, by the degrees that it sees across the image."""

    degrees: float

    def camera(self, size: Size) -> Camera:
        return Camera.from_fov(self.degrees, size)


def check_baseline(value: float) -> float:
    """Refuses a baseline that cannot be in metres."""
    if not 0 < value < math.inf:
        raise UsageError(f"The baseline must be a positive number of metres, not {value:g}.")
    if value < NARROWEST_BASELINE:
        raise UsageError(f"A baseline of {value:g} m is under a millimetre. Was it converted to metres twice?")
    if value > WIDEST_BASELINE:
        likely, other = f"millimetres: give {value / 1000:g}", f"centimetres: give {value / 100:g}"
        if value < 30:
            likely, other = other, likely
        raise UsageError(
            f"The baseline is in metres, and {value:g} is over the limit of {WIDEST_BASELINE}. "
            f"It is probably in {likely}. If it is in {other}."
        )
    return value


def as_calibration(source: Any) -> Calibration:
    """From a Camera, numbers, a matrix, text such as "525,525,320,240", or the path of a file."""
    if isinstance(source, Calibration):
        return source
    if isinstance(source, Camera):
        return Calibration(source.fx, source.fy, (source.cx, source.cy), source.size)
    if isinstance(source, Path) or (isinstance(source, str) and _names_a_file(source)):
        return read_calibration(Path(source))
    try:
        return _from_numbers(_numbers(source))
    except ValueError as error:
        raise DepthcliError(f"Intrinsics must be {EXPECTED}, or a file that holds them: {error}") from None


def _names_a_file(text: str) -> bool:
    return os.path.lexists(text) or re.search(r"[/\\]|\.[A-Za-z]{2,}$", text) is not None


def read_calibration(path: Path) -> Calibration:
    """Reads a matrix, named values in text, JSON, TOML, YAML or XML, or Middlebury's or KITTI's calibration."""
    with reading(path, "a camera"):
        if path.is_dir():
            raise ValueError("it is a folder. Name the camera file in it")
        path.stat()  # so that a missing file is not reported as bad text
        calibration = replace(calibration_from_keys(read_entries(path)), path=path)
    if _corner_distortion(calibration) > NOTICEABLE_DISTORTION:
        logging.getLogger("depthcli").warning(
            "%s: the lens distortion is not corrected, so geometry bends towards the corners. This is the camera of "
            "the raw images; for rectified ones, give the projection matrix's fx,fy,cx,cy instead.",
            path,
        )
    return calibration


def _corner_distortion(calibration: Calibration) -> float:
    """From the first two radial terms, with which every common lens model begins."""
    if not (calibration.centre and calibration.fx and calibration.fy):
        return 0
    k1, k2, *_ = (*calibration.distortion, 0, 0)
    radius = math.hypot(calibration.centre[0] / calibration.fx, calibration.centre[1] / calibration.fy)
    return abs(k1 * radius**2 + k2 * radius**4)


def calibration_from_keys(entries: Mapping[str, Any]) -> Calibration:
    """Raises ValueError with the cause, for `reading` to name the file."""
    keys = flattened(entries)
    _refuse_unsupported(keys)
    found = _intrinsics(keys)
    width, height = _stated_sides(keys, found.centre)
    return replace(
        found,
        size=(width, height) if width and height else None,
        lone_width=None if height else width,
        lone_height=None if width else height,
        baseline=_baseline(keys),
        doffs=_one(keys, "doffs") if "doffs" in keys else 0,
        distortion=_distortion(keys),
    )


def _refuse_unsupported(keys: Keys) -> None:
    for key in ("distortionmodel", "cameramodel", "type"):
        if NOT_PINHOLE.search(model := str(keys.get(key, ""))):
            raise ValueError(f"its lens model is {model}, not a pinhole. Undistort the images, and give their camera")
    for pair in OPENCV_PAIRS:
        if "p3" not in keys and all(key in keys and len(_numbers(keys[key])) in (9, 12) for key in pair):
            raise ValueError(
                "it is OpenCV's calibration of a raw stereo rig, in the chessboard's unit, and pairs are not rectified "
                "here. Rectify them, then give P1's fx,fy,cx,cy as --intrinsics, and --baseline in metres"
            )


def _kitti_pair(keys: Keys) -> tuple[str, str] | None:
    # p2 is also the name of a distortion coefficient.
    return next((pair for pair in KITTI_PAIRS if len(_numbers(keys.get(pair[0], ()))) == 12), None)


def _intrinsics(keys: Keys) -> Calibration:
    if "cam0" in keys:
        return _from_numbers(_numbers(keys["cam0"]))
    if pair := _kitti_pair(keys):
        return _from_numbers(_numbers(keys[pair[0]]))
    if "fx" in keys:
        if "principalpoint" in keys:
            keys = {**dict(zip(("cx", "cy"), _numbers(keys["principalpoint"]), strict=False)), **keys}
        if ("cx" in keys) != ("cy" in keys):
            raise ValueError("give both cx and cy, or neither")
        centre = (_one(keys, "cx"), _one(keys, "cy")) if "cx" in keys else None
        return Calibration(_one(keys, "fx"), _one(keys, "fy" if "fy" in keys else "fx"), centre)
    if "intrinsics" in keys:
        return _from_numbers(_numbers(keys["intrinsics"]))
    if "intrinsicmatrix" in keys:
        values = _numbers(keys["intrinsicmatrix"])
        by_columns = len(values) == 9 and values[2] == values[5] == 0  # as Open3D and MATLAB write it
        return _from_numbers(values[::3] + values[1::3] + values[2::3] if by_columns else values)
    raise ValueError(f"it names neither fx, fy, cx and cy nor a matrix; expected {EXPECTED}")


def _stated_sides(keys: Keys, centre: tuple[float, float] | None) -> tuple[int | None, int | None]:
    sides = [_one(keys, key) if key in keys else None for key in ("width", "height")]
    both = next((key for key in ("resolution", "size", "srect02") if key in keys), None)
    if both and None in sides:
        values = _numbers(re.sub(r"[x×]", " ", keys[both]) if isinstance(keys[both], str) else keys[both])
        if len(values) != 2 and values[2:] != [3]:  # An array's shape ends in its channels.
            raise ValueError(f"{both} must be a width and a height, not {keys[both]!r}")
        first, second = values[:2]
        # Some tools write the height first. The principal point, being near the middle, tells.
        swapped = centre and math.dist(centre, (second / 2, first / 2)) < math.dist(centre, (first / 2, second / 2)) / 2
        sides = [second, first] if swapped else [first, second]
    if any(side is not None and not (side >= 1 and side.is_integer()) for side in sides):
        raise ValueError("width and height must be positive whole numbers of pixels")
    width, height = (None if side is None else int(side) for side in sides)
    return width, height


def _baseline(keys: Keys) -> float | None:
    try:
        metres = _stated_baseline(keys)
        return check_baseline(metres) if metres else None
    except UsageError as error:
        raise ValueError(str(error)) from None


def _stated_baseline(keys: Keys) -> float | None:
    for unit, metres in METRES_IN.items():
        if f"baseline{unit}" in keys:
            return _one(keys, f"baseline{unit}") * metres
        if (text := str(keys.get("baseline"))).endswith(unit):
            return _one({"baseline": text.removesuffix(unit)}, "baseline") * metres
    if "baseline" in keys:
        return _one(keys, "baseline") / (1000 if "cam0" in keys else 1)  # Middlebury's is in millimetres.
    if (pair := _kitti_pair(keys)) and pair[1] in keys:
        left, right = (_numbers(keys[key]) for key in pair)
        return (left[3] - right[3]) / left[0]
    return None


def _distortion(keys: Keys) -> tuple[float, ...]:
    names = ("distortion",) if "distortion" in keys else ("k1", "k2", "p1", "p2", "k3") if "k1" in keys else ()
    values = tuple(value for name in names for value in _numbers(keys.get(name, 0)))
    return values if any(values) else ()


def _one(keys: Keys, key: str) -> float:
    try:
        (value,) = _numbers(keys[key])
    except ValueError:
        raise ValueError(f"{key} must be one number, with a point for decimals, not {keys[key]!r}") from None
    return value


def _numbers(source: Any) -> list[float]:
    items = re.findall(r"[^\s,;\[\]()\"']+", source) if isinstance(source, str) else source
    try:
        values = np.ravel(np.asarray(items, dtype=float))
    except (ValueError, TypeError):
        raise ValueError(f"{source!r} is not a list of numbers") from None
    if not np.isfinite(values).all():
        raise ValueError(f"{source!r} has a value that is missing or not finite")
    return values.tolist()


def _from_numbers(values: Sequence[float]) -> Calibration:
    if len(values) == 1:
        return Calibration(values[0], values[0])
    if len(values) == 4:
        return Calibration(values[0], values[1], (values[2], values[3]))
    if len(values) in (9, 12, 16):
        k = np.reshape(values, (-1, 3 if len(values) == 9 else 4))
        if k[1, 0] == 0 and k[2, :3].tolist() == [0, 0, 1]:
            return Calibration(float(k[0, 0]), float(k[1, 1]), (float(k[0, 2]), float(k[1, 2])))
        raise ValueError("the matrix is not of the form [fx 0 cx; 0 fy cy; 0 0 1]. Is it transposed, or a pose?")
    raise ValueError(f"found {len(values)} numbers, not 1, 4, 9, 12 or 16. Decimals take a point")
