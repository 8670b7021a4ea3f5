"""The output folder: whose it is, and putting a finished scene in place."""

import errno
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from depthcli.errors import DepthcliError
from depthcli.io.files import replacing, writing
from depthcli.io.sidecar import Record, encode_sidecar, read_sidecar

WORK = ".depthcli-work"


class SceneFolder:
    def __init__(self, path: Path, source: Path) -> None:
        self.path, self.work = path, path / WORK
        self.source = Path(os.path.relpath(source.resolve(), path.resolve())).as_posix()
        self.record = read_sidecar(path / "scene")
        if self.record and self.record.get("source") != self.source:
            raise DepthcliError(f"{path} holds the scene of {self.record.get('source')}. Choose another --out.")
        if not self.record and path.exists() and not (path.is_dir() and all(n[0] == "." for n in os.listdir(path))):  # noqa: PTH208
            raise DepthcliError(f"{path} is not empty, and nothing in it will be overwritten. Choose another --out.")

    def finished(self, digest: str) -> Record | None:
        record = self.record
        is_done = record and record.get("settings") == digest and all((self.path / n).exists() for n in record["files"])
        return record if is_done else None

    @contextmanager
    def working(self) -> Iterator[None]:
        """The work is kept if the run is stopped, and goes once it has succeeded or been refused."""
        with writing(self.path):
            self.work.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(self.work / "lock", timeout=0):
                yield
        except Timeout:
            raise DepthcliError(f"Another run is writing to {self.path}.") from None
        except DepthcliError:
            shutil.rmtree(self.work)
            with suppress(OSError):
                self.path.rmdir()
            raise
        shutil.rmtree(self.work)

    def publish(self, drafts: Path, names: list[str], record: Record) -> Record:
        """Only files that an earlier run listed are replaced or removed."""
        inside = [
            n
            for n in (self.record["files"] if self.record else ())
            if ".." not in n.split("/") and not Path(n).is_absolute()
        ]
        for name in {*names} - {*inside}:
            if os.path.lexists(self.path / name):
                raise FileExistsError(
                    errno.EEXIST, "it is not this scene's file, and will not be replaced", str(self.path / name)
                )
        whole = {"tool": "depthcli", "source": self.source, **record, "files": names}
        self._write(whole | {"settings": None, "files": sorted({*names, *inside})})  # a crash leaves them all ours
        for name in names:
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).unlink(missing_ok=True)
            try:  # a link leaves the draft for the next run, should this one stop here
                os.link(drafts / name, self.path / name)
            except OSError:
                shutil.copyfile(drafts / name, self.path / name)
        for name in {*inside} - {*names}:
            (self.path / name).unlink(missing_ok=True)
        self._write(whole)
        return json.loads(encode_sidecar(whole))

    def _write(self, record: Record) -> None:
        with replacing(self.path / "scene.json") as draft:
            draft.write_bytes(encode_sidecar(record))
