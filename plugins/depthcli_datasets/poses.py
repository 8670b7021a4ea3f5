"""Recordings' poses. A frame whose pose is missing, or was lost in tracking, has None."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from depthcli import Array, is_rigid


def checked_pose(values: object) -> Array | None:
    pose = np.reshape(np.array(values, float), (4, 4))
    return pose if is_rigid(pose) else None


def read_pose(*paths: Path) -> Array | None:
    """From the first that holds a 4×4 matrix."""
    for path in paths:
        with suppress(OSError, ValueError):
            return checked_pose(path.read_bytes().split())
    return None
