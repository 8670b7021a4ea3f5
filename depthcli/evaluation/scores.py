"""Averages frames' scores, and says how far to trust the averages."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from depthcli.evaluation.frames import FrameScore, median_angle
from depthcli.geometry.arrays import Array

RESAMPLES = 1000


@dataclass
class Scores:
    model: str
    protocol: str
    alignment: str
    frames: list[FrameScore] = field(default_factory=list)
    empty: int = 0
    """Frames left out because they have no pixel to score."""
    missing: int = 0
    """Frames left out because they have no prediction."""
    unfamiliar: int = 0
    """Frames that a metric model would only call relative. They are scored like the rest."""
    angle_counts: Array | int = 0

    def add(self, frame: FrameScore) -> None:
        if frame.angle_counts is not None:
            self.angle_counts, frame.angle_counts = self.angle_counts + frame.angle_counts, None
        if frame.metrics:
            self.frames.append(frame)
        else:
            self.empty += 1

    def absorb(self, others: Iterable["Scores"]) -> None:
        for other in others:
            self.frames += other.frames
            self.empty += other.empty
            self.unfamiliar += other.unfamiliar
            self.angle_counts = self.angle_counts + other.angle_counts

    @property
    def count(self) -> int:
        return len(self.frames)

    @property
    def metrics(self) -> dict[str, float]:
        names, sums, weights = self._by_scene()
        means = dict(zip(names, (sums.sum(axis=0) / weights.sum(axis=0)).tolist(), strict=True))
        if isinstance(self.angle_counts, np.ndarray):
            means["normal_median"] = median_angle(self.angle_counts)
        return means

    @property
    def intervals(self) -> dict[str, tuple[float, float]]:
        """95% intervals, by drawing whole scenes with replacement: frames of one are not independent."""
        names, sums, weights = self._by_scene()
        if len(sums) < 2:
            return {}
        random = np.random.default_rng(0)
        draws = (np.bincount(random.integers(len(sums), size=len(sums)), minlength=len(sums)) for _ in range(RESAMPLES))
        with np.errstate(invalid="ignore"):
            low, high = np.nanpercentile([draw @ sums / (draw @ weights) for draw in draws], [2.5, 97.5], axis=0)
        return {
            name: (float(a), float(b)) for name, a, b in zip(names, low, high, strict=True) if name != "normal_median"
        }

    def worst(self, count: int) -> list[FrameScore]:
        return sorted(self.frames, key=lambda frame: -next(iter(frame.metrics.values())))[:count]

    def summary(self) -> dict[str, Any]:
        names = ("model", "count", "empty", "missing", "unfamiliar", "protocol", "alignment", "metrics", "intervals")
        return {name: getattr(self, name) for name in names}

    def _by_scene(self) -> tuple[list[str], Array, Array]:
        names = list(dict.fromkeys(name for frame in self.frames for name in frame.metrics))
        scenes = {scene: row for row, scene in enumerate(sorted({frame.scene for frame in self.frames}))}
        sums, weights = np.zeros((2, len(scenes), len(names)))
        for frame in self.frames:
            weight = np.array([frame.weights.get(name, name in frame.metrics) for name in names], float)
            sums[scenes[frame.scene]] += weight * [frame.metrics.get(name, 0) for name in names]
            weights[scenes[frame.scene]] += weight
        return names, sums, weights
