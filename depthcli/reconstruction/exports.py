"""A scene's cameras, as evo, nerfstudio and COLMAP read them."""

import json
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from depthcli.geometry.arrays import Array
from depthcli.geometry.camera import Camera
from depthcli.io.poses import OPENGL_AXES


class Placed(NamedTuple):
    name: str
    suffix: str
    time: float
    camera: Camera
    pose: Array
    """Camera to world."""


class Track(NamedTuple):
    point: Array
    colour: Array
    sightings: Mapping[int, Array]
    """Pixels, by the index of the placed frame."""


def write_trajectory(path: Path, frames: Sequence[Placed]) -> None:
    rows = [(one.time, *one.pose[:3, 3], *Rotation.from_matrix(one.pose[:3, :3]).as_quat()) for one in frames]
    np.savetxt(path, rows, ["%.6f"] + ["%.8f"] * 7, header="timestamp tx ty tz qx qy qz qw")


def _lens(camera: Camera) -> dict[str, float]:
    """Both nerfstudio and COLMAP put the first pixel's centre at a half."""
    return {"fl_x": camera.fx, "fl_y": camera.fy, "cx": camera.cx + 0.5, "cy": camera.cy + 0.5, "w": camera.width,
            "h": camera.height}  # fmt: skip


def write_transforms(path: Path, frames: Sequence[Placed]) -> None:
    is_shared = len({one.camera for one in frames}) == 1
    entries = [
        {
            "file_path": f"images/{one.name}{one.suffix}",
            "depth_file_path": f"depth/{one.name}.png",
            "transform_matrix": (one.pose @ OPENGL_AXES).tolist(),
            **({} if is_shared else _lens(one.camera)),
        }
        for one in frames
    ]
    whole = {"camera_model": "OPENCV", **(_lens(frames[0].camera) if is_shared else {}), "ply_file_path": "scene.ply"}
    path.write_text(json.dumps(whole | {"frames": entries}, indent=2) + "\n", encoding="ascii")


def write_colmap(folder: Path, frames: Sequence[Placed], tracks: Iterable[Track]) -> None:
    """In `folder`, and again in its 0/, where splatting tools look."""
    import pycolmap

    model, numbers = pycolmap.Reconstruction(), {c: n for n, c in enumerate(dict.fromkeys(f.camera for f in frames), 1)}
    for camera, number in numbers.items():
        *values, width, height = _lens(camera).values()
        model.add_camera_with_trivial_rig(
            pycolmap.Camera(camera_id=number, model="PINHOLE", width=width, height=height, params=values)
        )
    keypoints, points = [list[Array]() for _ in frames], []
    for track in tracks:
        points.append((track, [pycolmap.TrackElement(at + 1, len(keypoints[at])) for at in track.sightings]))
        for at, xy in track.sightings.items():
            keypoints[at].append(xy)
    for number, (one, pixels) in enumerate(zip(frames, keypoints, strict=True), start=1):
        name = (one.name + one.suffix).encode(errors="replace").decode()
        image = pycolmap.Image(name, np.reshape(pixels, (-1, 2)) + 0.5, numbers[one.camera], number)
        model.add_image_with_trivial_frame(image, pycolmap.Rigid3d(np.linalg.inv(one.pose)[:3]))
    for track, elements in points:
        model.add_point3D(track.point, pycolmap.Track(elements), track.colour)
    model.update_point_3d_errors()
    (folder / "0").mkdir(parents=True, exist_ok=True)
    model.write(folder / "0")
    for path in (folder / "0").iterdir():
        shutil.copyfile(path, folder / path.name)
