"""ScanNet (Dai, Chang, Savva, Halber, Funkhouser and Nießner, 2017)."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from depthcli import (
    Array,
    Camera,
    Dataset,
    DepthcliError,
    Frame,
    Protocol,
    as_calibration,
    read_calibration,
    read_size,
    read_text,
    reading,
)
from depthcli_datasets.pairing import Files, keyed, name_below, paired, walk_root
from depthcli_datasets.poses import read_pose
from depthcli_datasets.sens import Recording
from depthcli_datasets.tiny_scannet import tiny_frames

PROTOCOL = Protocol("whole frame", farthest=10)
DEPTH_SIZE, COLOUR_SIZE = (640, 480), (1296, 968)
FRAMES_PER_SCAN = 100


@dataclass(frozen=True)
class Scan:
    count: int
    frames: Callable[[int], list[Frame]]
    """From a stride."""


def room_of(scan: str) -> str:
    """scene0012_00 and scene0012_01 are one room."""
    match = re.search(r"scene\d{4}(?=_\d\d)", scan)
    return match[0] if match else scan


def open_scannet(root: Path, stride: int | None) -> Dataset:
    problems: list[str] = []
    scans: dict[str, Scan] = {}
    lists: Files = {}
    frames: list[Frame] = []
    for folder, folders, names in walk_root(root):
        lists |= keyed(folder, r"scannet(v[12]_(?:train|val|test))\.txt", names)
        frames += tiny_frames(root, folder, names, problems)
        recordings = keyed(folder, r"(.+)\.sens", names)
        for name, path in recordings.items():
            scans[name if room_of(name) != name else name_below(root, path)] = _recorded(root, Recording(path))
        if not recordings and (scan := _exported(root, folder, folders, names, problems)):
            scans.setdefault(folder.name if room_of(folder.name) != folder.name else str(folder), scan)
            folders.clear()

    total = len(frames) + sum(scan.count for scan in scans.values())
    frames = frames[:: stride or 1]
    splits = _official_splits(lists)
    for scan in scans.values():
        chosen = scan.frames(stride or max(1, scan.count // FRAMES_PER_SCAN))
        frames += [replace(frame, split=splits[frame.scene]) if frame.scene in splits else frame for frame in chosen]
    return Dataset(frames, PROTOCOL, problems, frames_before_stride=total)


def _official_splits(lists: Files) -> dict[str, str]:
    version = "v2" if any(name.startswith("v2") for name in lists) else "v1"
    return {
        room_of(scan): name[3:]
        for name, path in lists.items()
        if name.startswith(version)
        for scan in read_text(path).split()
    }


def _recorded(root: Path, recording: Recording) -> Scan:
    path = recording.path
    scan = (
        name_below(root, path).removesuffix(f"/{path.stem}")
        if path.parent.name == path.stem
        else name_below(root, path)
    )

    def frames(stride: int) -> list[Frame]:
        return [
            Frame(
                f"{scan}/{number:06d}",
                room_of(scan),
                partial(recording.colour, number, offset, colour),
                partial(recording.depth, number, offset + colour, depth),
                camera=recording.camera,
                files=(path,),
                pose=pose,
            )
            for number, offset, colour, depth, pose in recording.index(stride)
        ]

    return Scan(recording.count, frames)


def _exported(root: Path, folder: Path, folders: list[str], names: list[str], problems: list[str]) -> Scan | None:
    if "color" in folders:  # the Python exporter, and the 25k archive
        images, depths = (keyed(folder / "color", r"(\d+)\.(?:jpe?g|png)"), keyed(folder / "depth", r"(\d+)\.png"))
        choices = [
            "intrinsic/intrinsic_depth.txt",
            "intrinsics_depth.txt",
            "intrinsic/intrinsic_color.txt",
            "intrinsics_color.txt",
        ]
    elif "_info.txt" in names:  # the C++ exporter
        images, depths = keyed(folder, r"(.+)\.color\.jpg", names), keyed(folder, r"(.+)\.depth\.pgm", names)
        choices = ["_info.txt"]
    else:  # posed_images
        images, depths = keyed(folder, r"(\d+)\.jpg", names), keyed(folder, r"(\d+)\.png", names)
        choices = ["intrinsic.txt"]
    pairs = list(paired(problems, colour=images, depth=depths)) if images else []
    if not pairs:
        return None
    calibration = next((folder / name for name in choices if (folder / name).exists()), None)
    if calibration is None:
        problems.append(f"{folder}: it has no {choices[0]}, so its {len(pairs)} frames are left out")
        return None
    scale = float(_info(calibration, "m_depthShift")) if calibration.name == "_info.txt" else 1000
    camera = cache(partial(_exported_camera, calibration, *pairs[0]))
    room = room_of(folder.name)
    return Scan(
        len(pairs),
        lambda stride: [
            Frame(
                name_below(root, image),
                room,
                image,
                depth,
                scale,
                camera,
                files=(calibration,),
                pose=_pose(folder, image),
            )
            for image, depth in pairs[::stride]
        ],
    )


def _pose(folder: Path, image: Path) -> Array | None:
    name = image.name.partition(".")[0]
    return read_pose(folder / "pose" / f"{name}.txt", folder / f"{name}.pose.txt", folder / f"{name}.txt")


def _info(path: Path, key: str) -> str:
    if match := re.search(rf"{key}\s*=\s*([-+.\deE \t]+)", read_text(path)):
        return match[1]
    raise DepthcliError(f"{path}: it has no {key}")


def _exported_camera(path: Path, image: Path, depth: Path) -> Camera:
    with reading(path, "a camera"):
        found = (
            as_calibration(_info(path, "m_calibrationDepthIntrinsic"))
            if path.name == "_info.txt"
            else read_calibration(path)
        )
    for_depth = "depth" in path.name or path.name == "_info.txt"
    cx, cy = found.centre or (0, 0)
    # The exporter can shrink the images without rescaling the matrix. The principal point tells.
    sizes = read_size(depth if for_depth else image), DEPTH_SIZE, COLOUR_SIZE
    size = next((size for size in sizes if abs(2 * cx / size[0] - 1) < 0.15), sizes[0])
    return Camera(found.fx, found.fy, cx, cy, *size)
