"""Puts the pairs, the scale and the camera together."""

from functools import cache
from pathlib import Path
from typing import Any

from depthcli import Dataset, DepthcliError, FieldOfView, Frame, Protocol, UsageError, as_calibration
from depthcli_datasets.folder.lists import read_list
from depthcli_datasets.folder.roles import SPLITS, Entry
from depthcli_datasets.folder.settings import check_scale, read_settings
from depthcli_datasets.folder.siblings import find_entries
from depthcli_datasets.pairing import keyed, name_below


def _entries(root: Path, stereo: bool | None, problems: list[str]) -> list[Entry]:
    tables = [root] if root.is_file() else keyed(root, r"(.+\.[ct]sv)").values()
    lists = {path: entries for path in tables if (entries := read_list(path, stereo, problems)) is not None}
    if len(lists) > 1 and not all(path.stem.lower() in SPLITS for path in lists):
        raise DepthcliError(f"{root}: {' and '.join(p.name for p in lists)} are both lists. Name one with --root.")
    entries = (
        [entry for entries in lists.values() for entry in entries] if lists else find_entries(root, stereo, problems)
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
    task: str | None,
) -> Dataset:
    if intrinsics and fov:
        raise UsageError("Give the intrinsics or the field of view, not both.")
    problems: list[str] = []
    entries = _entries(root, None if task is None else task == "stereo", problems)
    top = root.parent if root.is_file() else root
    given = {"scale": scale, "fov": fov, "camera": intrinsics and as_calibration(intrinsics), "max_depth": max_depth}

    @cache
    def inherited(folder: Path) -> dict[str, Any]:
        """A recording's own files override those above it."""
        return _override({} if folder == top else inherited(folder.parent), read_settings(folder))

    by_home: dict[Path, list[Entry]] = {}
    for entry in entries:
        by_home.setdefault(entry.home, []).append(entry)
    # Where there is no val split, one is held out of the training frames.
    has_val = any(entry.split == "val" for entry in entries)
    frames = []
    for home, group in by_home.items():
        settings = _override(inherited(home), {name: value for name, value in given.items() if value})
        units = check_scale([entry.target for entry in group], settings.get("scale"), group[0].right is not None)
        camera = FieldOfView(settings["fov"]) if "fov" in settings else settings.get("camera")
        for entry in group:
            split = None if entry.split == "train" and not has_val else entry.split
            name = name_below(top, entry.image)
            frames.append(Frame(name, entry.scene, entry.image, entry.target, units, camera, split, right=entry.right))
    farthest = max_depth or (inherited(top).get("max_depth") if frames else None)
    return Dataset(frames, Protocol(farthest=farthest or float("inf")), problems, scale_is_known=False)


def _override(settings: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    replaced = {"camera", "fov"} if {"camera", "fov"} & changes.keys() else set()
    return {name: value for name, value in settings.items() if name not in replaced} | changes
