"""Training frames, decoded once into fixed-size records in a memory-mapped file."""

import hashlib
import json
import logging
import math
import shutil
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
from filelock import FileLock

from depthcli.data.dataset import Dataset, Frame, crop_slices
from depthcli.data.opening import warn_of_problems
from depthcli.errors import DepthcliError
from depthcli.geometry.arrays import Array, Size, size_of
from depthcli.geometry.camera import USUAL_FOV
from depthcli.geometry.normals import estimate_normals
from depthcli.geometry.resize import resize_image, resize_nearest
from depthcli.io.files import cache_folder, replacing
from depthcli.plugin.recipe import Recipe
from depthcli.progress import SILENT, Progress, in_threads

log = logging.getLogger("depthcli")
LAYOUT_VERSION = 1
SPARE_BYTES = 2**31
"""Left free on the disk, for checkpoints."""


def has_room(folder: Path, size: int) -> bool:
    return shutil.disk_usage(folder).free > size + SPARE_BYTES


def _shrunk(native: Size, wanted: Size, factor: float) -> Size:
    width, height = (min(have, math.ceil(want * factor)) for have, want in zip(native, wanted, strict=True))
    return width, height


class FrameStore:
    """The usable frames, at just the resolution that augmentation needs.

    Without room on the disk, or with an unwritable cache folder, frames are decoded on each read.
    """

    def __init__(
        self, dataset: Dataset, frames: list[Frame], recipe: Recipe, progress: Progress = SILENT, cached: bool = True
    ) -> None:
        self.dataset = dataset
        self.image_size, self.target_size = self._sizes(frames, recipe)
        image, target = self.image_size[::-1], self.target_size[::-1]
        fields: list[tuple[str, str, tuple[int, ...]]] = [("camera", "f8", (6,)), ("target", "f4", target)]
        if dataset.stereo:
            fields += [("right_target", "f4", target)] * all(frame.right_target for frame in frames)
            fields += [("right", "u1", (*image, 3))]
        else:
            fields += [("normals", "f2", (*target, 3))]
        self.dtype = np.dtype([*fields, ("image", "u1", (*image, 3))], align=True)

        self.file: BinaryIO | None = None
        self.fingerprint = self._fingerprint(frames)
        try:
            skipped = self._open_cache(frames, progress) if cached else self._scan(frames, None, progress)
        except OSError as error:
            log.warning("Decoding frames as they are needed, without the cache: %s.", error.strerror or error)
            skipped = self._scan(frames, None, progress)
        warn_of_problems(list(skipped.values()))
        self.frames = [frame for frame in frames if frame.name not in skipped]
        if not self.frames:
            raise DepthcliError(f"None of the {len(frames)} training frames is usable.")
        if skipped:
            log.warning("Skipped %d of %d training frames.", len(skipped), len(frames))

    def __len__(self) -> int:
        return len(self.frames)

    def read(self, indices: list[int]) -> Array:
        if self.file is None:
            return np.concatenate(list(in_threads(self._decode, (self.frames[i] for i in indices))))
        # Mapping anew each time keeps the process's resident memory from growing with the data.
        rows = np.memmap(self.file, np.uint8, "r", shape=(len(self), self.dtype.itemsize))
        return np.asarray(rows.take(indices, axis=0)).view(self.dtype)[:, 0]

    def _sizes(self, frames: list[Frame], recipe: Recipe) -> tuple[Size, Size]:
        sizes = []
        for frame in frames[:: max(1, len(frames) // 4)]:
            with suppress(DepthcliError):  # the scan names it
                sizes.append((size_of(frame.read_image()), size_of(frame.read_target())))
        image, target = max(sizes, default=(recipe.size, recipe.size))
        if self.dataset.stereo:  # matching is learned on crops at the pictures' own scale
            return image, image
        target_size = recipe.target_size or recipe.size
        return _shrunk(image, recipe.size, recipe.zoom), _shrunk(target, target_size, 1.5 * recipe.zoom)

    def _decode(self, frame: Frame) -> Array:
        record = np.zeros(1, self.dtype)
        picture, target = frame.read_picture(), frame.read_target()
        image, size = picture.pixels, size_of(picture.pixels)
        camera = frame.read_camera(size) or picture.camera(USUAL_FOV)
        record["camera"] = *camera.values, *size
        record["image"] = resize_image(image, self.image_size)
        right = frame.read_right()
        frame.check_shapes(image, right, target)
        if right is not None:
            record["right"] = resize_image(right, self.image_size)
            stretch = self.target_size[0] / target.shape[1]
            record["target"] = resize_nearest(target, self.target_size) * stretch
            if "right_target" in (self.dtype.names or ()) and (other := frame.read_right_target()) is not None:
                record["right_target"] = resize_nearest(other, self.target_size) * stretch
        else:
            trusted = np.zeros_like(target)
            crop = crop_slices(self.dataset.training_crop, size_of(target))
            trusted[crop] = target[crop] * (target[crop] <= self.dataset.protocol.farthest)
            normals = frame.normals() if frame.normals else estimate_normals(trusted, camera)
            normals = resize_nearest(normals, self.target_size)
            record["normals"] = np.where(np.isfinite(normals).all(axis=-1, keepdims=True), normals, 0)
            record["target"] = resize_nearest(trusted, self.target_size)
        if not record["target"].any():
            raise DepthcliError(f"{frame.label}: it has no known {'disparity' if frame.right else 'depth'}")
        return record

    def _scan(self, frames: list[Frame], sink: BinaryIO | None, progress: Progress) -> dict[str, str]:
        def attempt(frame: Frame) -> Array | DepthcliError:
            try:
                return self._decode(frame)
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
        digest = hashlib.blake2b(ascii((self.dataset.protocol, self.dataset.training_crop)).encode(), digest_size=12)
        for frame in frames:
            stats = [path.stat() for path in frame.paths() if path.exists()]
            stamps = [(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats]
            camera = None if callable(frame.camera) else frame.camera
            digest.update(ascii((frame.name, frame.scale, camera, stamps)).encode())
        return digest.hexdigest()

    def _open_cache(self, frames: list[Frame], progress: Progress) -> dict[str, str]:
        purpose = (
            LAYOUT_VERSION,
            self.dataset.name,
            self.dataset.version,
            self.dtype,
            {f.split for f in frames} == {"train"},
        )
        folder = cache_folder() / "frames" / hashlib.blake2b(ascii(purpose).encode(), digest_size=8).hexdigest()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        records, notes = folder / f"{self.fingerprint}.records", folder / f"{self.fingerprint}.json"
        with FileLock(folder / "lock"):
            if not (records.exists() and notes.exists()):
                # A run that still reads an outdated file keeps it through its open handle.
                for outdated in [*folder.glob("*.records"), *folder.glob("*.json")]:
                    outdated.unlink()
                if not has_room(folder, len(frames) * self.dtype.itemsize):
                    raise OSError(f"{folder} has no room for {len(frames) * self.dtype.itemsize / 1e9:.1f} GB")
                with replacing(records) as draft, draft.open("wb") as sink:
                    skipped = self._scan(frames, sink, progress)
                with replacing(notes) as draft:
                    draft.write_text(json.dumps(skipped))
            self.file = records.open("rb")
            return dict(json.loads(notes.read_bytes()))
