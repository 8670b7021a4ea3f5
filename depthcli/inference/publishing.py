"""Puts an input's outputs in place: whole, all together, and under names that harm no other file."""

import os
import secrets
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import SoftFileLock

from depthcli.inference.inputs import Job
from depthcli.io.files import writing
from depthcli.io.sidecar import Record, beside, encode_sidecar, updated
from depthcli.threads import in_threads

LOCK_SECONDS = 120
_within_process = threading.Lock()  # so that this run's own threads need not poll for the file


class Drafts:
    """Hidden files beside their final place. Those that are not published are removed."""

    def __init__(self, stem: Path) -> None:
        self.stem, self.token = stem, secrets.token_hex(6)
        self.paths: dict[str, Path] = {}

    def path(self, ending: str) -> Path:
        return self.paths.setdefault(ending, self.stem.with_name(f".partial.{self.token}.{ending}"))

    def write(self, writers: Mapping[str, Callable[[Path], object]], side_by_side: bool = False) -> None:
        def write_one(ending: str) -> None:
            with writing(beside(self.stem, ending)):
                writers[ending](self.path(ending))

        list((in_threads if side_by_side else map)(write_one, writers))

    def publish(self, stem: Path, record: Record, moves: Mapping[str, Callable[[Path, Path], None]] = {}) -> list[Path]:
        """`moves` has a function for any draft that cannot simply be renamed."""
        finals = {ending: beside(stem, ending) for ending in sorted(self.paths)}
        sidecar = encode_sidecar(
            updated(stem, {"tool": "depthcli", **record, "files": [p.name for p in finals.values()]})
        )
        self.write({"json": lambda path: path.write_bytes(sidecar)})
        # The record goes first: after a crash it still marks the other files as ours to replace.
        for ending, final in ({"json": beside(stem, "json")} | finals).items():
            with writing(final):
                moves.get(ending, os.replace)(self.paths[ending], final)
            del self.paths[ending]
        return [*finals.values(), beside(stem, "json")]

    def discard(self) -> None:
        for path in self.paths.values():
            with suppress(OSError):
                shutil.rmtree(path) if path.is_dir() else path.unlink()


@contextmanager
def drafting(stem: Path) -> Iterator[Drafts]:
    stem.parent.mkdir(parents=True, exist_ok=True)
    drafts = Drafts(stem)
    try:
        yield drafts
    finally:
        drafts.discard()


@contextmanager
def claimed_stem(job: Job, endings: Iterable[str]) -> Iterator[Path]:
    """The job's stem, or the next free one if another run has taken it since. No run takes it meanwhile."""
    lock = SoftFileLock(job.stem.with_name(".depthcli.lock"), timeout=LOCK_SECONDS)
    with _within_process, lock:
        yield next(stem for stem in job.stems() if job.may_write(stem, endings))
