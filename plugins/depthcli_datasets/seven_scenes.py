"""7-Scenes (Shotton et al., 2013)."""

import re
from functools import partial
from pathlib import Path

import numpy as np

from depthcli import Array, Camera, Dataset, Frame, Protocol, read_calibration, read_stored, read_text, walk
from depthcli_datasets.pairing import keyed, name_below, paired

CAMERA = Camera(585, 585, 320, 240, 640, 480)
INVALID = 65535


def _read_depth(path: Path) -> Array:
    stored = read_stored(path)
    return np.where(stored == INVALID, 0, stored) / np.float32(1000)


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
        calibration = next(
            (p for p in (folder / "camera-intrinsics.txt", scene / "camera-intrinsics.txt") if p.exists()), None
        )
        camera = read_calibration(calibration) if calibration else CAMERA
        split = "test" if _is_test(folder) else None
        frames += [
            Frame(
                name_below(root, image),
                scene.name,
                image,
                partial(_read_depth, depth),
                1,
                camera,
                split,
                files=(depth,),
            )
            for image, depth in pairs[::stride]
        ]
    return Dataset(frames, Protocol("whole frame", farthest=10), problems, frames_before_stride=total)
