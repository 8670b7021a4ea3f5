"""Middlebury (Scharstein et al., 2014) and ETH3D (Schöps et al., 2017), which share a layout."""

import re
from collections import Counter, defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from depthcli import Array, Dataset, DepthcliError, Frame, Protocol, read_calibration, read_pixels, read_size, walk
from depthcli_datasets.pairing import name_below

VISIBLE = 255
SIZES = {"F": ("full", "bad2_noc", 2), "H": ("half", "bad1_noc", 1), "Q": ("quarter", "bad0_5_noc", 0.5)}
"""The leaderboard scores at full size, so its threshold shrinks with the images."""
WIDEST_HALF = 1540


def open_middlebury(root: Path) -> Dataset:
    # MotorcycleE, PianoL and Piano-imperfect are other takes of one scene.
    dataset = _open(root, r"[ELP]?(-(im)?perfect)?$", Protocol())
    by_folder: dict[str, list[Path]] = defaultdict(list)
    for image in (Path(str(frame.image)) for frame in dataset):
        by_folder[image.parent.parent.name].append(image)
    sizes = {_size(name, images) for name, images in by_folder.items()}
    if len(sizes) != 1:
        return dataset.replace(protocol=Protocol("several sizes, so no threshold is the leaderboard's"))
    name, metric, pixels = SIZES[sizes.pop()]
    rule = f"{name} size, at which the leaderboard's bad-2.0 is {metric}: non-occluded pixels over {pixels:g} px off"
    return dataset.replace(protocol=Protocol(rule, headline=metric))


def _size(folder: str, images: list[Path]) -> str:
    if match := re.fullmatch(r"(?:training|test)([FHQ])", folder):
        return match[1]
    widths = [0]
    for image in images:
        with suppress(DepthcliError):  # it is named when it is read
            widths.append(read_size(image)[0])
    return "F" if max(widths) > WIDEST_HALF else "H" if max(widths) > WIDEST_HALF / 2 else "Q"


def open_eth3d(root: Path) -> Dataset:
    rule = "full size; the leaderboard's figure is bad1_noc: non-occluded pixels over 1 px off"
    return _open(root, r"_\d+[ls]$", Protocol(rule, headline="bad1_noc"))


def _is_visible(mask: Path) -> Array:
    visible: Array = np.atleast_3d(read_pixels(mask))[..., 0] == VISIBLE
    return visible


def _open(root: Path, take: str, protocol: Protocol) -> Dataset:
    with_images, truths = [], {}
    for folder, _, names in walk(root):
        if "im0.png" in names:
            with_images.append((folder, names))
        for name in {"disp0.pfm", "disp0GT.pfm"}.intersection(names):
            # Ground truth is a download of its own, and may be unpacked into another tree.
            for key in (folder, (folder.parent.name.removesuffix("_gt"), folder.name), folder.name):
                truths[key] = folder / name

    frames, problems = [], []
    takes = Counter(folder.name for folder, _ in with_images)
    for folder, names in with_images:
        left = folder / "im0.png"
        by_name = truths.get(folder.name) if takes[folder.name] == 1 else None
        truth = truths.get(folder) or truths.get((folder.parent.name, folder.name)) or by_name
        if truth is None or "im1.png" not in names:
            if "test" not in folder.parent.name:
                problems.append(f"{left}: it has no {'im1.png' if truth else 'disparity'} file")
            continue
        mask, other = truth.with_name("mask0nocc.png"), truth.with_name(truth.name.replace("0", "1"))
        frames.append(
            Frame(
                name_below(root, left), re.sub(take, "", folder.name, count=1), left, truth,
                camera=read_calibration(folder / "calib.txt") if "calib.txt" in names else None,
                right=folder / "im1.png",
                right_target=other if other.exists() else None,
                visible=partial(_is_visible, mask) if mask.exists() else None,
            )
        )  # fmt: skip
    return Dataset(frames, protocol, problems)
