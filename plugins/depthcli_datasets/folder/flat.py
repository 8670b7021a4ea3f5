"""Pairs files that lie side by side: 0.jpg with 0.png, or rgb_0.png with depth_0.png."""

import re
from collections import defaultdict
from pathlib import Path

from depthcli import IMAGE_SUFFIXES, MAP_SUFFIXES
from depthcli_datasets.folder.roles import ROLES
from depthcli_datasets.pairing import Files

WORDS = "|".join(sorted(ROLES, key=len, reverse=True))
NAMED = re.compile(
    rf"(?P<key>.+?)[-_. ](?P<role>{WORDS})|(?P<role_first>{WORDS})[-_. ]?(?P<key_last>\d.*)", re.IGNORECASE
)


def files_by_role(folder: Path, names: list[str]) -> dict[str, Files]:
    roles: dict[str, Files] = defaultdict(dict)
    unnamed: dict[str, list[Path]] = defaultdict(list)
    for path in (folder / name for name in names):
        if path.suffix.lower() not in IMAGE_SUFFIXES | MAP_SUFFIXES:
            continue
        if match := NAMED.fullmatch(path.stem):
            roles[ROLES[(match["role"] or match["role_first"]).lower()]][match["key"] or match["key_last"]] = path
        else:
            unnamed[path.stem].append(path)
    for key, paths in unnamed.items():
        # A map cannot be a JPEG, and an image cannot be an NPY file.
        paths.sort(key=lambda path: (path.suffix.lower() in MAP_SUFFIXES, path.suffix.lower() not in IMAGE_SUFFIXES))
        if paths[0].suffix.lower() in IMAGE_SUFFIXES:
            roles["image"][key] = paths.pop(0)
        if paths and paths[0].suffix.lower() in MAP_SUFFIXES:
            roles["depth"].setdefault(key, paths[0])
    return roles
