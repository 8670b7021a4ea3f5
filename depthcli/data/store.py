"""Training frames, decoded once into a memory-mapped file."""

import hashlib
import json
import logging
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from filelock import FileLock

from depthcli.data.dataset import Dataset
from depthcli.data.frames import Frame
from depthcli.data.opening import warn_of_problems
from depthcli.data.records import Check, RecordLayout
from depthcli.errors import DepthcliError
from depthcli.geometry.arrays import Array
from depthcli.io.files import cache_folder, replacing
from depthcli.plugin.recipe import Recipe
from depthcli.plugin.registry import registry
from depthcli.plugin.specs import Spec
from depthcli.progress import SILENT, Progress
from depthcli.threads import in_threads

log = logging.getLogger("depthcli")
SPARE_BYTES = 2**31
"""Left free on the disk, for checkpoints."""


def has_room(folder: Path, size: int) -> bool:
    return shutil.disk_usage(folder).free > size + SPARE_BYTES


def _digest(*parts: object) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=12).hexdigest()


def describe_frames(dataset: Dataset, frames: list[Frame]) -> str:
    """A digest of how the frames are read, which is the same for a copy of the data on another machine."""
    digest = hashlib.blake2b(digest_size=12)
    for frame in frames:
        protocol, camera = frame.protocol or dataset.protocol, None if callable(frame.camera) else frame.camera
        cameras = None if camera is None else [getattr(camera, name, None) for name in ("fx", "fy", "degrees")]
        numbers = [float(number or 0) for number in (frame.scale, protocol.farthest, *(cameras or ()))]
        digest.update(ascii((frame.name.rpartition("/")[2], list(frame.sources), numbers)).encode())
    return digest.hexdigest()


class FrameStore:
    """The usable frames. Without room on the disk, or with an unwritable cache, they are decoded on each read."""

    def __init__(
        self, dataset: Dataset, frames: list[Frame], recipe: Recipe, reads: Collection[str] = ("image",),
        progress: Progress = SILENT, cached: bool = True, check: Check | None = None,
    ) -> None:  # fmt: skip
        self.dataset, self.layout, self.check = dataset, RecordLayout(dataset, frames, recipe, reads), check
        self.file: BinaryIO | None = None
        self.log_scale = 0.0
        """Batches take this off its log depth."""
        try:
            skipped = self._open_cache(frames, progress) if cached else self._scan(frames, None, progress)
        except OSError as error:
            log.warning("Decoding frames as they are needed, without the cache: %s.", error.strerror or error)
            skipped = self._scan(frames, None, progress)
        warn_of_problems(list(skipped.values()))
        self.frames = [frame for frame in frames if frame.name not in skipped]
        if not self.frames:
            raise DepthcliError(f"None of the {len(frames)} frames is usable for training.")
        if skipped:
            log.warning("Skipped %d of %d frames.", len(skipped), len(frames))

    def __len__(self) -> int:
        return len(self.frames)

    def __getstate__(self) -> dict[str, Any]:
        """For a DataLoader's workers where they are spawned, which cannot take over an open file."""
        return vars(self) | {"file": self.file and self.file.name}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, file=state["file"] and Path(state["file"]).open("rb"))  # noqa: SIM115

    def read(self, indices: list[int]) -> Array:
        dtype = self.layout.dtype
        if self.file is None:
            return np.concatenate(list(in_threads(self.layout.decode, (self.frames[i] for i in indices))), dtype=dtype)
        # Mapping anew each time keeps the process's resident memory from growing with the data.
        rows = np.memmap(self.file, np.uint8, "r", shape=(len(self), dtype.itemsize))
        return np.asarray(rows.take(indices, axis=0)).view(dtype)[:, 0]

    def _scan(self, frames: list[Frame], sink: BinaryIO | None, progress: Progress) -> dict[str, str]:
        def attempt(frame: Frame) -> Array | DepthcliError:
            try:
                return self.layout.decode(frame, self.check)
            except DepthcliError as error:
                return error

        skipped = {}
        results = progress.track(in_threads(attempt, frames), "Decoding", len(frames))
        for frame, result in zip(frames, results, strict=True):
            if isinstance(result, DepthcliError):
                skipped[frame.name] = str(result)
            elif sink:
                sink.write(result.view(np.uint8).data)
        return skipped

    def _fingerprint(self, frames: list[Frame]) -> str:
        """Changes with the files, their settings, and the code that reads them."""
        specs: list[Spec] = [registry().fields[field.name] for field in self.layout.fields.values()]
        if self.dataset.name in registry().datasets:
            specs.append(registry().datasets[self.dataset.name])
        digest = hashlib.blake2b(_digest(self.dataset.protocol, self.dataset.training_crop).encode(), digest_size=12)
        for path in sorted({path for spec in specs for path in spec.source_files()}):
            digest.update(path.read_bytes())
        for frame in frames:
            stats = [path.stat() for path in frame.paths() if path.exists()]
            stamps = [(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats]
            camera = None if callable(frame.camera) else frame.camera
            digest.update(ascii((frame.name, frame.scale, frame.protocol, frame.kind, camera, stamps)).encode())
        return digest.hexdigest()

    def _open_cache(self, frames: list[Frame], progress: Progress) -> dict[str, str]:
        splits, row_bytes = sorted({str(frame.split) for frame in frames}), self.layout.dtype.itemsize
        purpose = _digest(self.dataset.name, self.dataset.version, self.layout.dtype, splits, self.check is None)
        folder, fingerprint = cache_folder() / "frames" / purpose, self._fingerprint(frames)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        records, notes = folder / f"{fingerprint}.records", folder / f"{fingerprint}.json"
        with FileLock(folder / "lock"):
            with suppress(OSError, ValueError, TypeError):  # what is absent, cut or damaged is built again
                skipped = dict(json.loads(notes.read_bytes()))
                if records.stat().st_size == (len(frames) - len(skipped)) * row_bytes:
                    self.file = records.open("rb")
                    return skipped
            # A run that still reads an outdated file keeps it through its open handle.
            for outdated in [*folder.glob("*.records"), *folder.glob("*.json")]:
                outdated.unlink()
            if not has_room(folder, len(frames) * row_bytes):
                raise OSError(f"{folder} has no room for {len(frames) * row_bytes / 1e9:.1f} GB")
            with replacing(records) as draft, draft.open("wb") as sink:
                skipped = self._scan(frames, sink, progress)
            with replacing(notes) as draft:
                draft.write_text(json.dumps(skipped))
            self.file = records.open("rb")
            return skipped
