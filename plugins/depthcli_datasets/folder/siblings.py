"""Pairs files by name across sibling folders, or within one."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from depthcli import IMAGE_SUFFIXES, MAP_SUFFIXES, DepthcliError, walk
from depthcli_datasets.folder.flat import WORDS, files_by_role
from depthcli_datasets.folder.predictions import predicted_entries
from depthcli_datasets.folder.roles import MAPS, SPLITS, Entry, Roles, role_of
from depthcli_datasets.pairing import Files, paired_by_key

AFFIX = re.compile(rf"(?:^|(?<=/))(?:{WORDS})[-_. ]?(?=[^/]+$)|[-_. ](?:{WORDS})$", re.IGNORECASE)


def find_entries(root: Path, task: str | None, problems: list[str]) -> list[Entry]:
    """In sibling folders; failing that, among each folder's own files."""
    entries: list[Entry] = []
    others = []
    for home, folders, names in walk(root):
        named = {name: role for name in folders if (role := role_of(name))}
        if roles := Roles.among(set(named.values()), task):
            folders[:] = [name for name in folders if name not in named]
            entries += _paired(root, home, roles, _sibling_files(home, named, roles), problems)
        elif not entries:
            others.append((home, names))
    for home, names in () if entries else others:
        if predicted := predicted_entries(home, names, _place(home.relative_to(root).parts, "")[0], problems):
            entries += predicted
        elif roles := Roles.among(files := files_by_role(home, names), task):
            entries += _paired(root, home, roles, files, problems)
    return entries


def _sibling_files(home: Path, named: dict[str, str], roles: Roles) -> dict[str, Files]:
    files = {}
    for role in (*roles.needed, *roles.optional):
        first, *others = (name for name in named if named[name] == role)
        if others:
            raise DepthcliError(f"{home}: both {first}/ and {others[0]}/ could be the {role} folder. Rename one.")
        files[role] = _files_in(home / first, MAP_SUFFIXES if role in MAPS else IMAGE_SUFFIXES)
    images = files[roles.needed[0]].keys()
    if all(images & found.keys() for found in files.values()):
        return files
    return {role: _without_affixes(found) for role, found in files.items()}  # such as rgb_001 and depth_001


def _paired(root: Path, home: Path, roles: Roles, files: dict[str, Files], problems: list[str]) -> Iterator[Entry]:
    above = home.relative_to(root).parts
    for key, (image, *paths) in paired_by_key(problems, {role: files[role] for role in roles.needed}):
        found = dict(zip(roles.needed[1:], paths, strict=True))
        if roles.optional:
            found.update((role, files[role][key]) for role in roles.optional if key in files[role])
        yield Entry(image, found, *_place(above, key.rpartition("/")[0]), home)


@lru_cache(maxsize=1)  # a folder's files come one after another
def _place(above: tuple[str, ...], below: str) -> tuple[str, str | None]:
    """The scene and the split that folders' names give."""
    parts = (*above, *filter(None, below.split("/")))
    return "/".join(parts), next((SPLITS[part.lower()] for part in parts if part.lower() in SPLITS), None)


def _add(files: Files, key: str, path: Path) -> None:
    if files.setdefault(key, path) is not path:
        raise DepthcliError(f"{files[key]} and {path.name} would pair with the same file. Remove or rename one.")


def _files_in(top: Path, suffixes: frozenset[str]) -> Files:
    files: Files = {}
    for folder, _, names in walk(top):
        below = "".join(f"{part}/" for part in folder.relative_to(top).parts)
        for name in names:
            stem, _, suffix = name.rpartition(".")
            if f".{suffix.lower()}" in suffixes:
                # macOS and other systems spell an accent in different ways.
                _add(files, unicodedata.normalize("NFC", below + stem), folder / name)
    return files


def _without_affixes(files: Files) -> Files:
    renamed: Files = {}
    for key, path in files.items():
        _add(renamed, AFFIX.sub("", key), path)
    return renamed
