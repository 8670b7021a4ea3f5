"""Two cameras, from the named values of a rig's file. Faults are ValueErrors, for `reading` to name the file."""

import logging
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from depthcli.geometry.arrays import Array
from depthcli.io.calibration import NARROWEST_BASELINE, WIDEST_BASELINE, Calibration
from depthcli.io.camera_keys import calibration_from_keys, rigid, transform
from depthcli.io.camera_syntax import SPELLINGS, Keys, flattened, numbers, unwrapped, usual_name

SIDES = (("left", "right"), ("l", "r"), ("cam0", "cam1"), ("camera0", "camera1"), ("camera1", "camera2"))
NUMBERED = (("0", "1"), ("1", "2"), ("cam1", "cam2"))
OWN = {*SPELLINGS, "k1", "k2", "k3", "k4", "p1", "p2", "intrinsicmatrix"}
ROTATIONS = ("rectification", "rot", "rotation", "rotationmatrix", "rotationvector", "om", "rvec", "rmat")
"""A bare R has the first for its usual name."""
TRANSLATIONS = ("t", "trans", "translation", "translationvector", "translationmatrix", "tvec")
SURELY_METRES, SURELY_MILLIMETRES = 1, 20
"""A baseline in no stated unit is under the first or over the second. Between, it may be centimetres or squares."""
IDENTITY = tuple(np.eye(4).flat)


def _own_keys(entries: Keys, side: str) -> dict[str, Any]:
    """What stands under a heading for this side, or has it before or after its name."""
    found: dict[str, Any] = {}
    for key, wrapped in entries.items():
        name, value = re.sub(r"[\W_]", "", str(key).lower()), unwrapped(wrapped)
        if isinstance(value, Mapping):
            is_own = name.endswith(side) or name.startswith(side) if len(side) > 1 else name == side
            found |= flattened(value) if is_own else _own_keys(value, side)
            continue
        for rest in {name.removeprefix(side), name.removesuffix(side)} - {name}:
            if (usual := usual_name(rest)) in OWN and not (side.isdigit() and _is_one_number(value)):
                found[usual] = value
    return found


def _is_one_number(value: Any) -> bool:
    """K1 is a camera matrix, and k1 a distortion coefficient."""
    return len(numbers(value)) == 1


def rig_from_keys(entries: Keys) -> Calibration | None:
    """None if they describe one camera."""
    for sides in (*SIDES, *NUMBERED):
        left, right = (_own_keys(entries, side) for side in sides)
        if all(own.keys() & {"intrinsics", "fx", "intrinsicmatrix"} for own in (left, right)):
            break
    else:
        return None
    shared = flattened(_without_cameras(entries))
    common = {
        name: shared[name] for name in shared.keys() - OWN - {"p3"} | shared.keys() & {"width", "height", "resolution"}
    }
    first, second = (calibration_from_keys(common | own) for own in (left, right))
    if (motion := _stated_motion(shared | right if "tcncnm1" in right else shared)) is not None:
        first, second = replace(first, pose=IDENTITY), replace(second, pose=tuple(np.linalg.inv(motion).flat))
    return paired(first, second, in_metres="tcncnm1" in right)


def _without_cameras(entries: Keys) -> dict[str, Any]:
    kept = {}
    for key, wrapped in entries.items():
        if isinstance(value := unwrapped(wrapped), Mapping):
            if not any(usual_name(name) in ("intrinsics", "fx", "intrinsicmatrix") for name in value):
                kept[key] = _without_cameras(value)
        elif not re.match(r"(left|right|camera\d)\.", str(key), re.IGNORECASE):  # ORB-SLAM's
            kept[key] = value
    return kept


def _stated_motion(keys: Keys) -> Array | None:
    """From the first camera's axes to the second's."""
    if "tcncnm1" in keys:  # Kalibr's
        return transform(keys["tcncnm1"])
    if "tc1c2" in keys:  # ORB-SLAM's
        return np.linalg.inv(transform(keys["tc1c2"]))
    rotation, translation = (next((keys[n] for n in names if n in keys), None) for names in (ROTATIONS, TRANSLATIONS))
    return None if rotation is None or translation is None else rigid(rotation, translation)


def paired(first: Calibration, second: Calibration, in_metres: bool = False) -> Calibration:
    """The rig, led by whichever camera stands on the left."""
    rig = replace(first, right=second)
    if (motion := rig.to_right) is None:
        return rig
    length = float(np.linalg.norm(motion[:3, 3]))
    baseline = first.baseline or (length if in_metres else _metres(length))
    if baseline and not NARROWEST_BASELINE <= baseline <= WIDEST_BASELINE:
        raise ValueError(f"its cameras would be {baseline:g} m apart")
    left, right = (second, first) if motion[0, 3] > 0 else (first, second)
    return replace(left, right=right, baseline=baseline)


def _metres(length: float) -> float | None:
    """OpenCV and ROS give lengths in the unit in which the chessboard was measured."""
    if length < SURELY_METRES:
        return length
    is_clear = length >= SURELY_MILLIMETRES
    taken = "It is taken for millimetres" if is_clear else "That could be centimetres or chessboard squares"
    logging.getLogger("depthcli").warning(
        "The calibration's baseline is %.4g, in no stated unit. %s; --baseline gives it in metres.", length, taken
    )
    return length / 1000 if is_clear else None
