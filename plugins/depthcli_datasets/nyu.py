"""NYU Depth v2 (Silberman, Hoiem, Kohli and Fergus, 2012)."""

import re
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from depthcli import Array, Camera, Dataset, DepthcliError, Frame, Protocol, check_size, reading, require, walk
from depthcli_datasets.pairing import find_files, keyed, name_below, paired

CAMERA = Camera(518.857901, 519.469611, 325.582449, 253.736166, 640, 480)
EIGEN_CROP = (45 / 480, 471 / 480, 41 / 640, 601 / 640)
PROTOCOL = Protocol("Eigen crop (rows 45:471, columns 41:601)", EIGEN_CROP, farthest=10)
RECORDING = re.compile(r".*_\d+[a-z]?")
"""kitchen_0028a or nyu_office_0. The labelled frames' folders are kinds of room, with no number."""
BLOCK, BLOCKS_PER_VAL = 20, 8


def open_nyu(root: Path, filled: bool) -> Dataset:
    problems: list[str] = []
    frames = _bts(root, problems) or _labelled(root, filled) or _fastdepth(root)
    # The sensor sees nothing outside the crop; depth there is in-painted, and flat.
    return Dataset(frames, PROTOCOL, problems, training_crop=EIGEN_CROP)


def _room(recording: str) -> str:
    """kitchen_0028a and kitchen_0028b are one room."""
    return re.sub(r"(?<=\d)[a-z]$", "", recording)


def _is_recording(folder: Path) -> bool:
    return folder.parent.name == "sync" or RECORDING.fullmatch(folder.name) is not None


def _bts(root: Path, problems: list[str]) -> list[Frame]:
    test: list[Frame] = []
    raw: list[Frame] = []
    labelled: list[Frame] = []
    for folder, _, names in walk(root):
        images, depths = (
            keyed(folder, r"rgb_(\d+)\.(?:jpg|png)", names),
            keyed(folder, r"sync_depth_(\d+)\.png", names),
        )
        for image, depth in paired(problems, colour=images, depth=depths):
            frame = Frame(name_below(root, image), _room(folder.name), image, depth, 1000, CAMERA)
            if "test" in folder.parts[-2:]:
                test.append(replace(frame, split="test"))
            else:
                (raw if _is_recording(folder) else labelled).append(frame)
    if raw and labelled:
        for folder, count in Counter(root / Path(frame.name).parent for frame in labelled).items():
            problems.append(
                f"{folder}: its {count} frames are left out, since they name no recording and may show a room that "
                "the recordings hold too"
            )
    return (raw or _in_blocks(labelled)) + test


def _in_blocks(frames: list[Frame]) -> list[Frame]:
    """These have no room names, but neighbouring numbers show one room, so blocks stand in for rooms."""
    frames = sorted(frames, key=lambda frame: int(frame.name.rpartition("_")[2]))
    if len(frames) < BLOCK * BLOCKS_PER_VAL:
        return [replace(frame, scene="labelled") for frame in frames]
    return [
        replace(frame, scene=f"block-{at // BLOCK}", split="val" if at // BLOCK % BLOCKS_PER_VAL == 3 else "train")
        for at, frame in enumerate(frames)
    ]


def _read_hdf5(path: Path, key: str, index: int | tuple[()], axes: tuple[int, ...]) -> Array:
    with reading(path, "NYU's HDF5"), require("h5py", "hdf5").File(path) as file:
        check_size(path, (int(np.prod(file[key].shape[index != () :])), 1))
        return np.ascontiguousarray(file[key][index].transpose(axes))


def _labelled(root: Path, filled: bool) -> list[Frame]:
    files = find_files(root, r".*labell?ed.*\.mat")
    if not files:
        return []
    from scipy.io import loadmat

    path, splits = files[0], find_files(root if root.is_dir() else root.parent, r"splits\.mat")
    if not splits:
        raise DepthcliError(f"{path}: the official split is missing. Put splits.mat, from the same site, beside it.")
    with reading(splits[0], "NYU's splits"):
        test = set((loadmat(splits[0])["testNdxs"].ravel().astype(int) - 1).tolist())
    with reading(path, "NYU's labelled set"), require("h5py", "hdf5").File(path) as file:
        rooms = ["".join(map(chr, file[reference][()].ravel())) for reference in file["scenes"][()].ravel()]
    return [
        Frame(
            f"rgb_{index:05d}",
            _room(room),
            partial(_read_hdf5, path, "images", index, (2, 1, 0)),  # MATLAB's axes are reversed
            partial(_read_hdf5, path, "depths" if filled else "rawDepths", index, (1, 0)),
            camera=CAMERA,
            split="test" if index in test else None,
            files=(path,),
        )
        for index, room in enumerate(rooms)
    ]


def _fastdepth(root: Path) -> list[Frame]:
    return [
        Frame(
            name_below(root, path),
            _room(path.parent.name),
            partial(_read_hdf5, path, "rgb", (), (1, 2, 0)),
            partial(_read_hdf5, path, "depth", (), (0, 1)),
            camera=CAMERA,
            split="test" if "val" in path.parts[-3:-1] else None,  # its "val" is the official test set
            files=(path,),
        )
        for path in find_files(root, r".*\.h5")
    ]
