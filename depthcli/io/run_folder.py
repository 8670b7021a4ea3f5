"""The files of a training run."""

import itertools
import json
from collections.abc import Iterator
from contextlib import contextmanager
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
            return [json.loads(line) for line in self.metrics.read_bytes().split(b"\n")[:-1] if line.strip()]


def default_run_folder(model: str, data: str, resume: bool) -> RunFolder:
    """The first unused of runs/MODEL-DATA, runs/MODEL-DATA-2 and so on; to resume, the last used."""
    folders = (
        RunFolder(Path("runs", f"{model}-{data}" + f"-{number}" * (number > 1))) for number in itertools.count(1)
    )
    previous = None
    while not (folder := next(folders)).is_blank():
        previous = folder
    return previous if resume and previous else folder
