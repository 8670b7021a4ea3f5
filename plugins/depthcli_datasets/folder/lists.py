"""Pairs files by a CSV list, as people and spreadsheets save one."""

import csv
import io
import unicodedata
from itertools import islice
from pathlib import Path

from depthcli import DepthcliError, read_text, reading
from depthcli_datasets.folder.roles import SPLITS, Entry, Roles, role_of

DELIMITERS = ",;\t|"
TITLE_LINES = 20


def _find_headings(text: str, task: str | None) -> tuple[int, str, list[str | None], Roles] | None:
    """The headings' line, the delimiter, each column's role, and the roles in use."""
    for number, line in enumerate(islice(io.StringIO(text), TITLE_LINES)):
        for delimiter in DELIMITERS:
            columns = [
                role_of(cell) for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            ]
            if roles := Roles.among(set(filter(None, columns)), task):
                return number, delimiter, columns, roles
    return None


def _plain(label: str) -> str:
    """However it is typed, one scene must not end up on both sides of a split."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".")


def read_list(path: Path, task: str | None, problems: list[str]) -> list[Entry] | None:
    """None if the file is some other table."""
    text = read_text(path)
    with reading(path, "a CSV list"):
        if not (found := _find_headings(text, task)):
            return None
        start, delimiter, columns, roles = found
        reader = csv.reader(islice(io.StringIO(text), start + 1, None), delimiter=delimiter, skipinitialspace=True)
        rows = [(start + 1 + reader.line_num, [cell.strip() for cell in row]) for row in reader]
    if repeated := [role for role in columns if role and columns.count(role) > 1]:
        raise DepthcliError(f"{path}, line {start + 1}: two columns could be the {repeated[0]}. Rename one.")

    entries = []
    for line, row in rows:
        cells = dict(zip(columns, row, strict=False))
        is_comment = row and row[0].startswith("#") and not cells.get(roles.needed[1])
        if not any(row) or is_comment or [role_of(cell) for cell in row] == columns:
            continue
        given = (*roles.needed, *(role for role in roles.optional if cells.get(role)))
        files = {role: path.parent / cells.get(role, "").replace("\\", "/") for role in given}
        if absent := [role for role, file in files.items() if not file.is_file()]:
            problems.append(f"{path}, line {line}: there is no {absent[0]} file {cells.get(absent[0], '')!r}")
            continue
        split = _plain(cells.get("split", ""))
        if split and split not in SPLITS:
            raise DepthcliError(f"{path}, line {line}: the split must be train, val or test, not {cells['split']!r}")
        image = files.pop(roles.needed[0])
        scene = _plain(cells.get("scene", "")) or str(image.parent).removeprefix(str(path.parent)).lstrip("/\\")
        entries.append(Entry(image, files, scene, SPLITS.get(split or path.stem.lower()), path.parent))
    if not any(any(row) for _, row in rows):
        problems.append(f"{path}: it has headings and no rows")
    return entries
