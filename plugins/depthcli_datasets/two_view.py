"""Middlebury (Scharstein et al., 2014) and ETH3D (Schöps et al., 2017), which share a layout."""

import re
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np

from depthcli import Array, Dataset, Frame, Protocol, read_calibration, read_pixels, walk
from depthcli_datasets.pairing import name_below

VISIBLE = 255


def open_middlebury(root: Path) -> Dataset:
    # MotorcycleE, PianoL and Piano-imperfect are other takes of one scene.
    return _open(
        root, r"[ELP]?(-(im)?perfect)?$", Protocol("at the pictures' own size; the standard figure is bad2_noc")
    )


def open_eth3d(root: Path) -> Dataset:
    return _open(root, r"_\d+[ls]$", Protocol("the standard figure is bad1_noc"))


def _is_visible(mask: Path) -> Array:
    visible: Array = np.atleast_3d(read_pixels(mask))[..., 0] == VISIBLE
    return visible


def _open(root: Path, take: str, protocol: Protocol) -> Dataset:
    pictured, truths = [], {}
    for folder, _, names in walk(root):
        if "im0.png" in names:
            pictured.append((folder, names))
        for name in {"disp0.pfm", "disp0GT.pfm"}.intersection(names):
            # Ground truth is a download of its own, and may be unpacked into another tree.
            for key in (folder, (folder.parent.name.removesuffix("_gt"), folder.name), folder.name):
                truths[key] = folder / name

    frames, problems = [], []
    takes = Counter(folder.name for folder, _ in pictured)
    for folder, names in pictured:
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
