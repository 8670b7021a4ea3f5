"""One camera, from the named values of its file. Faults are ValueErrors, for `reading` to name the file."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from depthcli.errors import UsageError
from depthcli.geometry.arrays import Array
from depthcli.io.calibration import Calibration, check_baseline
from depthcli.io.camera_syntax import Keys, flattened, numbers, one_number
from depthcli.io.lens_keys import distortion_in

EXPECTED = "fx,fy,cx,cy in pixels, one focal length, or a 3×3, 3×4 or 4×4 matrix"
KITTI_PAIRS = (("prect02", "prect03"), ("p2", "p3"))
METRES_IN = {"mm": 0.001, "cm": 0.01, "m": 1}


def calibration_from_keys(entries: Mapping[str, Any]) -> Calibration:
    keys = flattened(entries)
    distortion, fisheye = distortion_in(keys)
    found = _intrinsics(keys)
    width, height = _stated_sides(keys, found.centre)
    return replace(
        found,
        size=(width, height) if width and height else None,
        lone_width=None if height else width,
        lone_height=None if width else height,
        baseline=_baseline(keys),
        doffs=one_number(keys, "doffs") if "doffs" in keys else 0,
        distortion=distortion,
        fisheye=fisheye,
        pose=_pose(keys),
    )


def _kitti_pair(keys: Keys) -> tuple[str, str] | None:
    # p2 is also the name of a distortion coefficient.
    return next((pair for pair in KITTI_PAIRS if len(numbers(keys.get(pair[0], ()))) == 12), None)


def _intrinsics(keys: Keys) -> Calibration:
    if "cam0" in keys:
        return from_numbers(numbers(keys["cam0"]))
    if pair := _kitti_pair(keys):
        if "q" in keys and "p3" not in keys:
            raise ValueError("it has only a rig's extrinsics. Give the file with its camera matrices")
        return from_numbers(numbers(keys[pair[0]]))
    if "fx" in keys:
        if "principalpoint" in keys:
            keys = {**dict(zip(("cx", "cy"), numbers(keys["principalpoint"]), strict=False)), **keys}
        if ("cx" in keys) != ("cy" in keys):
            raise ValueError("give both cx and cy, or neither")
        centre = (one_number(keys, "cx"), one_number(keys, "cy")) if "cx" in keys else None
        return Calibration(one_number(keys, "fx"), one_number(keys, "fy" if "fy" in keys else "fx"), centre)
    if "intrinsics" in keys:
        return from_numbers(numbers(keys["intrinsics"]))
    if "intrinsicmatrix" in keys:
        values = numbers(keys["intrinsicmatrix"])
        by_columns = len(values) == 9 and values[2] == values[5] == 0  # as Open3D and MATLAB write it
        return from_numbers(values[::3] + values[1::3] + values[2::3] if by_columns else values)
    raise ValueError(f"it names neither fx, fy, cx and cy nor a matrix; expected {EXPECTED}")


def _stated_sides(keys: Keys, centre: tuple[float, float] | None) -> tuple[int | None, int | None]:
    sides = [one_number(keys, key) if key in keys else None for key in ("width", "height")]
    both = next((key for key in ("resolution", "size", "srect02") if key in keys), None)
    if both and None in sides:
        values = numbers(re.sub(r"[x×]", " ", keys[both]) if isinstance(keys[both], str) else keys[both])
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
            return one_number(keys, f"baseline{unit}") * metres
        if (text := str(keys.get("baseline"))).endswith(unit):
            return one_number({"baseline": text.removesuffix(unit)}, "baseline") * metres
    if "baseline" in keys:
        return one_number(keys, "baseline") / (1000 if "cam0" in keys else 1)  # Middlebury's is in millimetres.
    if (pair := _kitti_pair(keys)) and pair[1] in keys:
        left, right = (numbers(keys[key]) for key in pair)
        return (left[3] - right[3]) / left[0]
    return None


def rigid(rotation: Any, translation: Any) -> Array:
    """A 4×4 matrix, from a rotation matrix or vector."""
    turn, shift, matrix = np.array(numbers(rotation)), numbers(translation), np.eye(4)
    if len(turn) == 3:
        import cv2  # slow to import

        turn = cv2.Rodrigues(turn)[0]
    if turn.size != 9 or len(shift) != 3:
        raise ValueError("a rotation must be 3 or 9 numbers, and a translation 3")
    matrix[:3, :3], matrix[:3, 3] = turn.reshape(3, 3), shift
    if not (np.allclose(matrix[:3, :3] @ matrix[:3, :3].T, np.eye(3), atol=0.01) and np.linalg.det(matrix) > 0):
        raise ValueError("its rotation matrix is not a rotation")
    return matrix


def transform(source: Any) -> Array:
    """From 3×4 or 4×4 numbers."""
    if len(values := numbers(source)) not in (12, 16):
        raise ValueError(f"a pose must be 12 or 16 numbers, not {len(values)}")
    rows = np.reshape(values[:12], (3, 4))
    return rigid(rows[:, :3], rows[:, 3])


def _pose(keys: Keys) -> tuple[float, ...]:
    if "tbs" in keys:  # EuRoC's
        return tuple(transform(keys["tbs"]).flat)
    if "tcamimu" in keys:  # Kalibr's
        return tuple(np.linalg.inv(transform(keys["tcamimu"])).flat)
    turn, projection = (numbers(keys.get(name, ())) for name in ("rectification", "projection"))
    if len(turn) == 9 and len(projection) == 12 and projection[0] and projection[5] and any(turn):  # ROS's
        return tuple(rigid(turn, (-projection[3] / projection[0], -projection[7] / projection[5], 0)).flat)
    return ()


def from_numbers(values: Sequence[float]) -> Calibration:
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
