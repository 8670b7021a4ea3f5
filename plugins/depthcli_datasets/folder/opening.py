"""Puts the pairs, the scale and the camera together."""

import math
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from depthcli import (
    Array,
    Dataset,
    DepthcliError,
    FieldOfView,
    Frame,
    Protocol,
    UsageError,
    as_calibration,
    read_pixels,
)
from depthcli_datasets.folder.lists import read_list
from depthcli_datasets.folder.roles import MASKS, SPLITS, Entry
from depthcli_datasets.folder.settings import check_scale, overridden, read_settings
from depthcli_datasets.folder.siblings import find_entries
from depthcli_datasets.pairing import keyed, name_below

UNLABELLED = 255


def _entries(root: Path, task: str | None, problems: list[str]) -> list[Entry]:
    tables = [root] if root.is_file() else keyed(root, r"(.+\.[ct]sv)").values()
    lists = {path: entries for path in tables if (entries := read_list(path, task, problems)) is not None}
    if len(lists) > 1 and not all(path.stem.lower() in SPLITS for path in lists):
        raise DepthcliError(f"{root}: {' and '.join(p.name for p in lists)} are both lists. Name one with --root.")
    entries = (
        [entry for entries in lists.values() for entry in entries] if lists else find_entries(root, task, problems)
    )
    if not (lists or entries):
        problems += [f"{path}: it has no headings such as image,depth or left,right,disparity" for path in tables]
    return entries


def open_folder(
    root: Path,
    scale: float | None,
    intrinsics: str | None,
    fov: float | None,
    max_depth: float | None,
    kind: str | None,
    sky_class: int | None,
    task: str | None,
) -> Dataset:
    if intrinsics and fov:
        raise UsageError("Give the intrinsics or the field of view, not both.")
    problems: list[str] = []
    entries = _entries(root, task, problems)
    top = root.parent if root.is_file() else root
    given = {"scale": scale, "fov": fov, "camera": intrinsics and as_calibration(intrinsics), "max_depth": max_depth}

    @cache
    def inherited(folder: Path) -> dict[str, Any]:
        """A recording's own files override those above it."""
        return overridden({} if folder == top else inherited(folder.parent), read_settings(folder))

    groups: dict[tuple[Path, str | None], list[Entry]] = {}
    for entry in entries:
        groups.setdefault((entry.home, entry.map_role), []).append(entry)
    # Where there is no val split, one is held out of the training frames.
    has_val = any(entry.split == "val" for entry in entries)
    frames, limits = [], set()
    for (home, role), group in groups.items():
        stated = {name: value for name, value in given.items() if value}
        settings, own_kind = overridden(inherited(home), stated), (kind or role) if role == "depth" else role
        if role and not group[0].settings:
            settings["scale"] = check_scale([entry.files[role] for entry in group], settings, str(own_kind))
        # A limit in metres says nothing of pixels, or of maps with no unit.
        limit = (
            Protocol(farthest=settings["max_depth"]) if own_kind == "depth" and "max_depth" in settings else Protocol()
        )
        limits.add(limit)
        for entry in group:
            own = overridden({**settings, **entry.settings}, stated) if entry.settings else settings
            split = None if entry.split == "train" and not has_val else entry.split
            frames.append(_frame(top, entry, own, own_kind, split, sky_class, limit))
    return Dataset(frames, limits.pop() if len(limits) == 1 else Protocol(), problems, scale_is_known=False)


def _frame(
    top: Path, entry: Entry, settings: dict[str, Any], kind: str | None, split: str | None, sky_class: int | None,
    protocol: Protocol,
) -> Frame:  # fmt: skip
    role, classes = entry.map_role, entry.files.get("classes")
    masks: dict[str, Any] = {name: entry.files[name] for name in MASKS[:-1] if name in entry.files}
    if classes and sky_class is not None:
        masks.setdefault("sky", partial(_read_class, classes, sky_class))
    elif classes and not (role or masks):
        raise UsageError(f"{classes}: say which of its class numbers is the sky, with --sky-class.")
    return Frame(
        name_below(top, entry.files[role].with_suffix("") if role and entry.settings else entry.image),
        entry.scene, entry.image, entry.files[role] if role else None, settings.get("scale", 1),
        FieldOfView(settings["fov"]) if "fov" in settings else settings.get("camera"), split,
        right=entry.files.get("right"), files=(classes,) if classes else (), kind=kind, fields=masks,
        protocol=protocol if math.isfinite(protocol.farthest) else None,
    )  # fmt: skip


def _read_class(path: Path, number: int) -> Array:
    classes = np.atleast_3d(read_pixels(path))[..., 0]
    return np.where((classes == UNLABELLED) & (number != UNLABELLED), -1, classes == number)
