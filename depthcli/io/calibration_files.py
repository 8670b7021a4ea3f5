"""Cameras and rigs as people type them, and as calibration tools write them."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from depthcli.errors import DepthcliError, UsageError
from depthcli.geometry.camera import Camera
from depthcli.io.calibration import Calibration
from depthcli.io.camera_keys import EXPECTED, calibration_from_keys, from_numbers
from depthcli.io.camera_syntax import numbers, read_entries
from depthcli.io.files import reading
from depthcli.io.rig_keys import paired, rig_from_keys
from depthcli.io.zed import zed_from_keys


def as_calibration(source: Any, right: Any = None) -> Calibration:
    """From a Camera, numbers, a matrix, text such as "525,525,320,240", or the path of a file.

    `right` is a rig's other camera, where that has a file of its own.
    """
    if right is not None:
        first, second = as_calibration(source), as_calibration(right)
        if first.right or second.right:
            raise UsageError("That calibration describes both cameras: leave out --right-intrinsics.")
        with reading(str(second.path or "The right camera"), "a rig's other camera"):
            return paired(first, second)
    if isinstance(source, Calibration):
        return source
    if isinstance(source, Camera):
        return Calibration(source.fx, source.fy, (source.cx, source.cy), source.size)
    if isinstance(source, Path) or (isinstance(source, str) and _names_a_file(source)):
        return read_calibration(Path(source))
    try:
        return from_numbers(numbers(source))
    except ValueError as error:
        raise DepthcliError(f"Intrinsics must be {EXPECTED}, or a file that holds them: {error}") from None


def _names_a_file(text: str) -> bool:
    return os.path.lexists(text) or re.search(r"[/\\]|\.[A-Za-z]{2,}$", text) is not None


def read_calibration(path: Path) -> Calibration:
    """Reads one camera or two: a matrix, or named values in text, JSON, TOML, YAML or XML."""
    with reading(path, "a camera"):
        if path.is_dir():
            raise ValueError("it is a folder. Name the camera file in it")
        path.stat()  # so that a missing file is not reported as bad text
        entries = read_entries(path)
        rig = zed_from_keys(entries) or rig_from_keys(entries)
        # OpenCV's stereo sample writes a rig as two files.
        extrinsics = path.with_name(path.name.replace("intrinsics", "extrinsics"))
        if rig and rig.to_right is None and extrinsics != path and extrinsics.exists():
            rig = rig_from_keys({**read_entries(extrinsics), **entries})
        return replace(rig or calibration_from_keys(entries), path=path)
