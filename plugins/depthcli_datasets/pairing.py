"""Pairs a dataset's files by name, and notes those left over."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from depthcli import walk

Files = dict[str, Path]


def keyed(folder: Path, pattern: str, names: Iterable[str] | None = None) -> Files:
    """The folder's files that match, in order, by the pattern's first group."""
    if names is None:
        names = next(walk(folder), (folder, [], []))[2]
    matches = map(re.compile(pattern, re.IGNORECASE | re.DOTALL).fullmatch, names)
    return {match[1]: folder / match[0] for match in matches if match}


def paired_by_key(problems: list[str], roles: dict[str, Files]) -> Iterator[tuple[str, tuple[Path, ...]]]:
    """Each key that all the roles have, with its files in their order."""
    for key in {key: None for files in roles.values() for key in files}:
        found = [files[key] for files in roles.values() if key in files]
        if len(found) == len(roles):
            yield key, tuple(found)
        else:
            missing = [role for role, files in roles.items() if key not in files]
            problems.append(f"{found[0]}: it has no {' or '.join(missing)} file")


def paired(problems: list[str], **roles: Files) -> Iterator[tuple[Path, ...]]:
    return (files for _, files in paired_by_key(problems, roles))


def name_below(root: Path, image: Path) -> str:
    """A frame's name. String slicing, because Path.relative_to would dominate the time to index."""
    below = image.name if image == root else str(image).removeprefix(str(root))
    return below.removesuffix(image.suffix).replace("\\", "/").lstrip("/")


def walk_root(root: Path) -> Iterable[tuple[Path, list[str], list[str]]]:
    """`walk`, for a root that may be a single file."""
    return [(root.parent, [], [root.name])] if root.is_file() else walk(root)


def find_files(root: Path, pattern: str) -> list[Path]:
    """Anywhere under the root, which may be such a file itself."""
    return [path for folder, _, names in walk_root(root) for path in keyed(folder, f"({pattern})", names).values()]
