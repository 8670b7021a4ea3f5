"""7-Scenes (Shotton et al., 2013). Its frames are raw, so depth is registered to the colour camera here."""

import math
import re
from functools import partial
from pathlib import Path

import numpy as np

from depthcli import (
    Array,
    Calibration,
    Camera,
    Dataset,
    Frame,
    Protocol,
    read_calibration,
    read_stored,
    read_text,
    walk,
)
from depthcli_datasets.pairing import keyed, name_below, paired
from depthcli_datasets.poses import read_pose

DEPTH_CAMERA = Camera(585, 585, 320, 240, 640, 480)
COLOUR_CAMERA = Camera(525, 525, 320, 240, 640, 480)
DEPTH_TO_COLOUR = np.array(
    [
        [0.99996518, 0.00267651, -0.00790410, -0.02555894],
        [-0.00274093, 0.99996303, -0.00815045, 0.00010110],
        [0.00788199, 0.00817183, 0.99993555, 0.00203183],
    ],
    np.float32,
)
"""Rotation and translation in metres: LIRIS's Kinect calibration, which the DSAC* and ACE loaders use."""
INVALID = 65535


def _read_depth(path: Path) -> Array:
    stored = read_stored(path)
    return np.where(stored == INVALID, 0, stored) / np.float32(1000)


def _read_registered(path: Path) -> Array:
    """Moves each point to its nearest colour pixel, with a z-buffer. Pixels that get none are invalid."""
    depth = _read_depth(path)
    height, width = depth.shape
    rays = DEPTH_CAMERA.resized((width, height)).rays()
    points = np.stack([rays[0] * depth, rays[1] * depth, depth, np.ones_like(depth)]).reshape(4, -1)
    x, y, z = COLOUR_CAMERA.resized((width, height)).matrix @ DEPTH_TO_COLOUR @ points.compress(depth.ravel() > 0, 1)
    columns, rows = np.rint(x / z).astype(np.intp), np.rint(y / z).astype(np.intp)
    inside = (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
    nearest = np.full(height * width, np.inf, np.float32)
    np.minimum.at(nearest, (rows * width + columns)[inside], z[inside].astype(np.float32))
    return np.nan_to_num(nearest, posinf=0).reshape(height, width)


def _own_calibration(*folders: Path) -> Calibration | None:
    """Fusion projects export the raw frames with the depth camera's matrix. Any other view means registered ones."""
    path = next((path for folder in folders if (path := folder / "camera-intrinsics.txt").exists()), None)
    if path is None:
        return None
    calibration = read_calibration(path)
    width = calibration.size[0] if calibration.size else 2 * (calibration.centre or (DEPTH_CAMERA.cx,))[0]
    is_raw = math.isclose(calibration.fx * DEPTH_CAMERA.width, DEPTH_CAMERA.fx * width, rel_tol=0.005)
    return None if is_raw else calibration


def _colour_pose(depth: Path, is_raw: bool) -> Array | None:
    """The files hold the depth camera's."""
    pose = read_pose(depth.with_name(depth.name.replace(".depth.png", ".pose.txt")))
    return pose @ np.linalg.inv([*DEPTH_TO_COLOUR, (0, 0, 0, 1)]) if is_raw and pose is not None else pose


def _is_test(sequence: Path) -> bool:
    listing = sequence.parent / "TestSplit.txt"
    listed = re.findall(r"sequence(\d+)", read_text(listing)) if listing.exists() else []
    return sequence.name in {f"seq-{int(number):02d}" for number in listed}


def open_seven_scenes(root: Path, stride: int) -> Dataset:
    frames: list[Frame] = []
    problems: list[str] = []
    total = 0
    for folder, _, names in walk(root):
        images = keyed(folder, r"(frame-\d+)\.color\.(?:png|jpg)", names)
        if not (pairs := list(paired(problems, colour=images, depth=keyed(folder, r"(frame-\d+)\.depth\.png", names)))):
            continue
        total += len(pairs)
        scene = folder.parent if folder.name.startswith("seq-") else folder
        calibration = _own_calibration(folder, scene)
        read, camera = (_read_depth, calibration) if calibration else (_read_registered, COLOUR_CAMERA)
        split = "test" if _is_test(folder) else None
        frames += [
            Frame(
                name_below(root, image), scene.name, image, partial(read, depth), 1, camera, split, files=(depth,),
                pose=_colour_pose(depth, is_raw=not calibration),
            )
            for image, depth in pairs[::stride]
        ]  # fmt: skip
    return Dataset(
        frames, Protocol("whole frame, depth registered to colour", farthest=10), problems, frames_before_stride=total
    )
