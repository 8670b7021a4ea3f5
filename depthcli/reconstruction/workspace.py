"""What each stage has found, kept on disk: a stopped run loses none of it, and frames need not stay in memory."""

import shutil
import threading
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load, save

from depthcli.geometry.arrays import Array, size_of
from depthcli.geometry.camera import Camera
from depthcli.io.files import writing

KEPT_FRAMES = 48
Arrays = dict[str, Array]


class Observation(NamedTuple):
    """One frame, at a small size."""

    camera: Camera
    """Of `texture` and `corners`."""
    texture: Array
    """Local contrast, as bytes."""
    corners: Array
    nearness: Array
    """Predicted inverse depth, at half the size. Zero is the sky."""
    colours: Array
    full_camera: Camera

    @property
    def map_camera(self) -> Camera:
        return self.camera.resized(size_of(self.nearness))


class Workspace:
    def __init__(self, root: Path, digest: str) -> None:
        """What lies in `root` for other inputs or settings is dropped."""
        self.folder = root / digest
        for stale in root.glob("*"):
            if stale.is_dir() and stale != self.folder:
                shutil.rmtree(stale)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.observation = lru_cache(KEPT_FRAMES)(self._observation)
        self.map = lru_cache(KEPT_FRAMES)(self._map)
        self.map_camera = cache(lambda frame: self.observation(frame).map_camera)

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}.safetensors"

    def has(self, name: str) -> bool:
        return self._path(name).exists()

    def save(self, name: str, arrays: Arrays) -> None:
        with writing(draft := self._path(f"partial-{threading.get_ident()}")):
            draft.write_bytes(save({key: np.asarray(values, order="C") for key, values in arrays.items()}))
            draft.replace(self._path(name))

    def load(self, name: str) -> Arrays:
        return load(self._path(name).read_bytes())

    def once(self, name: str, compute: Callable[[], Arrays]) -> Arrays:
        if not self.has(name):
            self.save(name, compute())
        return self.load(name)

    def _observation(self, frame: int) -> Observation:
        found = self.load(f"frame-{frame}")
        *values, width, height = found["camera"].tolist()
        full = Camera(*values, int(width), int(height))  # type: ignore[call-arg]
        return Observation(
            full.resized(size_of(found["texture"])), found["texture"], found["corners"], found["nearness"],
            found["colours"], full,
        )  # fmt: skip

    def _map(self, name: str) -> Array:
        return self.load(name)["values"]
