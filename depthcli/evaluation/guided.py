"""Predictions guided by a sample of the truth, and that sample's plain interpolation."""

import re
import zlib
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.interpolate import griddata
from scipy.ndimage import binary_dilation, distance_transform_edt

from depthcli.data.frames import Frame
from depthcli.errors import UsageError
from depthcli.evaluation.models import ModelPredictions
from depthcli.evaluation.predictions import Predicted, Predictions
from depthcli.geometry.arrays import Array, size_of
from depthcli.geometry.resize import resize_image, resize_nearest
from depthcli.inference.guiding import guided
from depthcli.inference.predictor import Predictor
from depthcli.kinds import Kind

LIMITS = {"points": (2, 10**7), "holes": (0.01, 0.95), "low-res": (2, 64)}
BLOCKS = (16, 12)


@dataclass(frozen=True)
class Sampling:
    pattern: str
    amount: float

    @classmethod
    def parse(cls, text: str) -> Self:
        found = re.fullmatch(r"(points|holes|low-res)[=:](\d*\.?\d+)", text.strip().lower())
        if not found or not LIMITS[found[1]][0] <= float(found[2]) <= LIMITS[found[1]][1]:
            raise UsageError(
                f"--guide takes points=COUNT, holes=SHARE or low-res=FACTOR, as in points=500, not {text!r}."
            )
        return cls(found[1], float(found[2]))

    def __str__(self) -> str:
        return f"{self.pattern}={self.amount:g}"

    def __call__(self, frame: Frame) -> Array:
        """The same for a frame whatever the model."""
        if frame.target_kind != Kind.DEPTH:
            raise UsageError(f"--guide needs labels in metres, and {frame.name} has {frame.target_kind or 'none'}.")
        truth, random = frame.read_target(), np.random.default_rng(zlib.crc32(ascii(frame.name).encode()))
        size = size_of(truth)
        if self.pattern == "low-res":
            return resize_nearest(truth, (max(1, round(size[0] / self.amount)), max(1, round(size[1] / self.amount))))
        if self.pattern == "holes":
            kept = random.permutation(BLOCKS[0] * BLOCKS[1]) >= self.amount * BLOCKS[0] * BLOCKS[1]
            return truth * resize_nearest(kept.reshape(BLOCKS[::-1]), size)
        guide, picked = np.zeros_like(truth), random.permutation(np.flatnonzero(truth))[: int(self.amount)]
        guide.flat[picked] = truth.flat[picked]
        return guide


class GuidedPredictions(ModelPredictions):
    def __init__(self, predictor: Predictor, sampling: Sampling) -> None:
        super().__init__(predictor)
        self.sampling, self.kind, self.name = sampling, Kind.DEPTH, f"{predictor.name}, {sampling}"

    def read(self, frame: Frame) -> Predicted:
        prediction, guide = self.predict(frame), self.sampling(frame)
        prediction = guided(prediction, guide, 1, (), check=False) if guide.any() else prediction
        return Predicted(prediction.values, prediction.fields, False)


class Interpolation(Predictions):
    """Linear over a Delaunay triangulation, and the nearest reading outside it."""

    def __init__(self, sampling: Sampling) -> None:
        self.sampling, self.kind, self.name = sampling, Kind.DEPTH, f"interpolation, {sampling}"

    def read(self, frame: Frame) -> Predicted:
        return Predicted(resize_image(interpolated(self.sampling(frame)), size_of(frame.read_target())), {}, False)


def interpolated(guide: Array) -> Array:
    holes = guide == 0
    filled: Array = guide[tuple(distance_transform_edt(holes, return_distances=False, return_indices=True))]
    rims = np.argwhere(~holes & binary_dilation(holes, np.ones((3, 3))))
    if len(rims) > 2 and np.linalg.matrix_rank(rims - rims[0]) == 2:
        between = griddata(rims, guide[tuple(rims.T)], np.argwhere(holes))
        filled[holes] = np.where(np.isnan(between), filled[holes], between)
    return filled
