"""Pairs files by name across sibling folders."""

import re
import unicodedata
from functools import lru_cache
from pathlib import Path

from depthcli import IMAGE_SUFFIXES, MAP_SUFFIXES, DepthcliError, walk
from depthcli_datasets.folder.roles import ROLES, SPLITS, Entry, needed_roles, role_of
from depthcli_datasets.pairing import Files, paired_by_key

WORDS = "|".join(ROLES)
AFFIX = re.compile(rf"(?:^|(?<=/))(?:{WORDS})[-_. ]?(?=[^/]+$)|[-_. ](?:{WORDS})$", re.IGNORECASE)


def find_entries(root: Path, stereo: bool | None, problems: list[str]) -> list[Entry]:
    entries = []
    for home, folders, _ in walk(root):
        roles = {name: role for name in folders if (role := role_of(name))}
        if not (needed := needed_roles(set(roles.values()), stereo)):
            continue
        files = {}
        for role in needed:
            first, *others = (name for name in roles if roles[name] == role)
            if others:
                raise DepthcliError(f"{home}: both {first}/ and {others[0]}/ could be the {role} folder. Rename one.")
            files[role] = _files_in(home / first, MAP_SUFFIXES if role == needed[1] else IMAGE_SUFFIXES)
        folders[:] = [name for name in folders if name not in roles]
        if not files[needed[0]].keys() & files[needed[1]].keys():  # such as rgb_001 and depth_001
            files = {role: _without_affixes(found) for role, found in files.items()}

        above = home.relative_to(root).parts
        for key, (image, target, *right) in paired_by_key(problems, files):
            scene, split = _place(above, key.rpartition("/")[0])
            entries.append(Entry(image, target, right[0] if right else None, scene, split, home))
    return entries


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
