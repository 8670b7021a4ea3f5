"""Unit surface normals in camera axes; zero where invalid."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from depthcli.fields.base import Field
from depthcli.geometry.arrays import Array, Size, size_of
from depthcli.geometry.camera import Camera
from depthcli.geometry.normals import estimate_normals
from depthcli.io.images import read_image
from depthcli.metrics.pixelwise import angles
from depthcli.metrics.protocol import Crop, Protocol
from depthcli.metrics.results import Metrics, Pooled, Scoring

if TYPE_CHECKING:
    from torch import Tensor

    from depthcli.fields.warp import Warp


class NormalsField(Field):
    channels = 3
    cached_as = "f2"

    def read(self, path: Path, scale: float) -> Array:
        """From RGB = 255 (n + 1) / 2."""
        normals = read_image(path) * np.float32(2 / 255) - 1
        length = np.linalg.norm(normals, axis=-1, keepdims=True)
        decoded: Array = normals * (np.abs(length - 1) < 0.2) / np.maximum(length, 0.5)
        return decoded

    def convert(self, values: Array) -> Array:
        return np.nan_to_num(values, posinf=0, neginf=0).astype(np.float32, copy=False)

    def derive(self, fields: dict[str, Array], camera: Camera) -> Array | None:
        return estimate_normals(fields["depth"], camera) if "depth" in fields else None

    def valid(self, values: Array) -> Array:
        return np.asarray(values.any(axis=-1))

    def trusted(self, values: Array, crop: Crop | None, protocol: Protocol) -> Array:
        return values  # they count only where depth does

    def resize_predicted(self, values: Array, size: Size) -> Array:
        return self.resize(values, size)

    def warp(self, cached: "Tensor", warp: "Warp") -> "Tensor":
        normals = warp.nearest(cached, 0).float()
        return (warp.tensor(warp.rotations) @ normals.flatten(2)).view(normals.shape)

    def score(self, pred: Array, truth: Array, scoring: Scoring) -> Metrics:
        valid = self.valid(truth)
        errors = angles(self.resize(pred, size_of(truth))[valid].T, truth[valid].T)
        return {"normals_angle": Pooled(float(errors.mean()), errors.size)} if errors.size else {}
