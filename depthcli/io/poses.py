"""Camera poses from COLMAP, nerfstudio or a trajectory's text. Each is camera to world, with OpenCV's axes."""

import json
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from depthcli.errors import DepthcliError
from depthcli.geometry.arrays import Array
from depthcli.io.calibration import Calibration
from depthcli.io.files import read_text, reading

OPENGL_AXES = np.diag([1.0, -1, -1, 1])
"""Multiplied on the right, it turns either convention into the other."""
PLAIN_MODELS = ("SIMPLE_PINHOLE", "PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV", "FULL_OPENCV")
FISHEYE_MODELS = ("SIMPLE_RADIAL_FISHEYE", "RADIAL_FISHEYE", "OPENCV_FISHEYE")


class Posed(NamedTuple):
    pose: Array
    name: str | None = None
    """The image's path, as the file gives it."""
    time: float | None = None
    calibration: Calibration | None = None


def is_rigid(pose: Array) -> bool:
    """Recordings mark a lost frame with infinities."""
    turn = pose[:3, :3]
    return bool(
        np.isfinite(pose).all() and np.allclose(turn @ turn.T, np.eye(3), atol=0.02) and np.linalg.det(turn) > 0
    )


def read_poses(path: Path) -> list[Posed]:
    if not path.exists():
        raise DepthcliError(f"{path}: there is no such file or folder")
    read = _read_colmap if path.is_dir() else _read_transforms if path.suffix.lower() == ".json" else read_trajectory
    found = read(path)
    if not any(is_rigid(one.pose) for one in found):
        raise DepthcliError(f"{path}: it holds no pose that is a rotation and a translation")
    return found


def read_trajectory(path: Path) -> list[Posed]:
    """A line is TUM's `time tx ty tz qx qy qz qw`, or a matrix of 12 or 16 numbers."""
    from scipy.spatial.transform import Rotation  # slow to import

    rows: list[list[float]] = []
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        if not (fields := line.partition("#")[0].replace(",", " ").split()):
            continue
        with reading(f"{path}, line {number}", "a pose"):
            if len(fields) not in (8, 12, 16) or (rows and len(fields) != len(rows[0])):
                raise ValueError(f"expected time tx ty tz qx qy qz qw, or a matrix, not {len(fields)} values")
            rows.append(list(map(float, fields)))
    values, poses = np.array(rows, ndmin=2), np.tile(np.eye(4), (len(rows), 1, 1))
    if values.shape[1] != 8:
        poses[:, :3] = values[:, :12].reshape(-1, 3, 4)
        return list(map(Posed, poses))
    is_unit = np.abs(np.linalg.norm(values[:, 4:], axis=1) - 1) < 0.05
    poses[:, :3, 3], poses[~is_unit] = values[:, 1:4], np.nan
    if is_unit.any():
        poses[is_unit, :3, :3] = Rotation.from_quat(values[is_unit, 4:]).as_matrix()
    return [Posed(pose, time=time) for pose, time in zip(poses, values[:, 0].tolist(), strict=True)]


def _lens(fx: float, fy: float, cx: float, cy: float, size: Any, distortion: list[float], fisheye: bool) -> Calibration:
    """Both formats put the first pixel's centre at a half."""
    padded = (*distortion, 0.0, 0.0, 0.0, 0.0)[: max(4, len(distortion))] if fisheye or any(distortion) else ()
    return Calibration(fx, fy, (cx - 0.5, cy - 0.5), (int(size[0]), int(size[1])), distortion=padded, fisheye=fisheye)


def _read_colmap(folder: Path) -> list[Posed]:
    places = (folder / below for below in ("", "0", "sparse", "sparse/0"))
    if not (place := next((p for p in places if any((p / f"images.{s}").exists() for s in ("bin", "txt"))), None)):
        raise DepthcliError(
            f"{folder}: it holds no COLMAP model, which is cameras, images and points3D as .bin or .txt"
        )
    with reading(place, "a COLMAP model"):
        import pycolmap

        model, lenses = pycolmap.Reconstruction(place), {}
        for number, camera in model.cameras.items():
            if camera.model.name not in PLAIN_MODELS + FISHEYE_MODELS:
                raise ValueError(f"its camera is {camera.model.name}. Run `colmap image_undistorter` first")
            (fx, _, cx), (_, fy, cy), _ = camera.calibration_matrix().tolist()
            distortion = [float(camera.params[at]) for at in camera.extra_params_idxs()]
            size = camera.width, camera.height
            lenses[number] = _lens(fx, fy, cx, cy, size, distortion, camera.model.name in FISHEYE_MODELS)
        return [
            Posed(
                np.vstack([image.cam_from_world().inverse().matrix(), (0, 0, 0, 1)]),
                image.name,
                None,
                lenses[image.camera_id],
            )
            for image in model.images.values()
            if image.has_pose
        ]


def _read_transforms(path: Path) -> list[Posed]:
    found = []
    with reading(path, "nerfstudio's transforms"):
        whole = json.loads(read_text(path))
        if not isinstance(whole, dict) or "frames" not in whole:
            raise ValueError("it has no frames")
        for frame in whole["frames"]:
            pose, keys, lens = np.eye(4), whole | frame, None
            pose[:3] = np.array(frame["transform_matrix"], float)[:3]
            if keys.keys() >= {"fl_x", "cx", "cy", "w", "h"}:
                fisheye = keys.get("camera_model") == "OPENCV_FISHEYE"
                names = ("k1", "k2", "k3", "k4") if fisheye else ("k1", "k2", "p1", "p2", "k3")
                fx, fy, cx, cy = map(float, (keys["fl_x"], keys.get("fl_y", keys["fl_x"]), keys["cx"], keys["cy"]))
                lens = _lens(fx, fy, cx, cy, (keys["w"], keys["h"]), [float(keys.get(n, 0)) for n in names], fisheye)
            found.append(Posed(pose @ OPENGL_AXES, PureWindowsPath(frame["file_path"]).as_posix(), None, lens))
    return found
