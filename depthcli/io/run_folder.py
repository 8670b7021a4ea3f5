"""The files of a training run."""

import itertools
import json
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from depthcli.errors import DepthcliError
from depthcli.io.files import reading


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def config(self) -> Path:
        return self.path / "config.toml"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def model(self) -> Path:
        return self.path / "model.safetensors"

    @property
    def state(self) -> Path:
        return self.path / "state.safetensors"

    @property
    def samples(self) -> Path:
        return self.path / "samples.jpg"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def saving_first(self) -> Path:
        """There from a run's start until it has a state."""
        return self.path / ".no-state-yet"

    def is_blank(self) -> bool:
        return not self.path.exists() or all(entry.name.startswith(".") for entry in self.path.iterdir())

    def is_resumable(self) -> bool:
        """A model with no state is a finished run that was tidied, unless its first save was cut short."""
        return self.config.exists() and (self.state.exists() or self.saving_first.exists() or not self.model.exists())

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The operating system drops the lock when its process ends, however that happens."""
        from filelock import FileLock, Timeout

        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock", blocking=False)
        try:
            lock.acquire()
        except Timeout:
            raise DepthcliError(f"{self.path}: another run is using this folder") from None
        try:
            yield
        finally:
            lock.release()

    def append_row(self, row: dict[str, Any]) -> None:
        with self.metrics.open("a", encoding="ascii") as file:
            file.write(json.dumps(row) + "\n")

    def read_rows(self) -> list[dict[str, Any]]:
        with reading(self.metrics, "a run's metrics"):
            # What follows the last newline is a row that is still being written.
            lines = enumerate(self.metrics.read_bytes().split(b"\n")[:-1], start=1)
        rows = []
        for number, line in lines:
            if row := _parse_row(line):
                rows.append(row)
            elif line.strip():
                logging.getLogger("depthcli").warning(
                    "%s, line %d: not a row of metrics; left out.", self.metrics, number
                )
        return rows


def _parse_row(line: bytes) -> dict[str, Any] | None:
    try:
        row = json.loads(line)
    except ValueError:
        return None
    if not (isinstance(row, dict) and isinstance(row.get("split"), str) and "step" in row):
        return None
    return row if all(isinstance(value, int | float) for name, value in row.items() if name != "split") else None


def _numbered(label: str) -> Iterator[RunFolder]:
    yield RunFolder(Path("runs", label))
    for number in itertools.count(2):
        yield RunFolder(Path("runs", f"{label}-{number}"))


def latest_folder(label: str) -> RunFolder | None:
    """The last used of runs/LABEL, runs/LABEL-2 and so on."""
    used = list(itertools.takewhile(lambda folder: not folder.is_blank(), _numbered(label)))
    return used[-1] if used else None


@contextmanager
def claim_new_folder(label: str) -> Iterator[RunFolder]:
    """The first of those that is blank, and that no other run is about to use."""
    with ExitStack() as held:
        for folder in filter(RunFolder.is_blank, _numbered(label)):
            with suppress(DepthcliError):
                held.enter_context(folder.locked())
                if folder.is_blank():
                    break
        yield folder
