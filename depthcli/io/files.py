"""Finding, reading and replacing files, with errors that name them."""

import os
import re
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from depthcli.errors import DepthcliError

Folder = tuple[Path, list[str], list[str]]
"""A path, the folders in it, and the files in it."""
DIGITS = re.compile(r"([0-9]+)")


@contextmanager
def reading(path: Path | str, what: str) -> Iterator[None]:
    """Turns whatever a decoder raises into one message that names the file."""
    try:
        yield
    except DepthcliError:
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise DepthcliError(f"{path}: cannot be read as {what}: {cause}") from error


def read_text(path: Path) -> str:
    with reading(path, "UTF-8 text"):
        return path.read_text(encoding="utf-8-sig")


def read_toml(path: Path) -> dict[str, Any]:
    with reading(path, "TOML"):
        return tomllib.loads(read_text(path))


@contextmanager
def writing(path: Path, only: Path | None = None) -> Iterator[None]:
    """Has an error name `path`. A full disk names no file, and other errors would name a draft, such as `only`."""
    try:
        yield
    except OSError as error:
        if only and error.filename != str(only):
            raise
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write. It takes `path`'s place only once it is whole and on the disk."""
    draft = path.with_name(f".partial.{path.name}")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield draft
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
            draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()


def starts_with(path: Path, text: str) -> bool:
    with path.open("rb") as file:
        return file.read(len(text)) == text.encode()


def check_replaceable(path: Path, what: str, is_one: Callable[[Path], bool]) -> None:
    """An output may replace an empty file or an earlier one of its kind, and so never an input."""
    if os.path.lexists(path) and not (path.is_file() and (path.stat().st_size == 0 or is_one(path))):
        raise DepthcliError(
            f"{path} is not {what} that depthcli wrote, so it will not be replaced. Choose another name."
        )


def natural_key(name: str) -> list[Any]:
    """Sorts frame 2 before frame 10."""
    parts = DIGITS.split(name)
    parts[1::2] = map(int, parts[1::2])
    return parts


def walk(root: Path) -> Iterator[Folder]:
    """Every folder under `root`, in order, without hidden names. Links are followed, loops are not.

    As with os.walk, clearing the list of folders keeps the walk out of them.
    """
    seen = set()
    for folder, folders, files in os.walk(root, followlinks=True):
        real = os.path.realpath(folder)
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted((n for n in folders if n[0] != "." and n != "__MACOSX"), key=natural_key)
        yield Path(folder), folders, sorted((name for name in files if name[0] != "."), key=natural_key)


def cache_folder() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("DEPTHCLI_CACHE") or home / "depthcli")
