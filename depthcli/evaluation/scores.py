"""Averages frames' scores, and says how far to trust the averages."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from depthcli.geometry.arrays import Array
from depthcli.metrics.results import Histogram, Metrics, Pooled

RESAMPLES = 1000


@dataclass
class FrameScore:
    name: str
    scene: str
    metrics: dict[str, float] = field(default_factory=dict)
    """Empty if the frame has nothing to score."""
    weights: dict[str, int] = field(default_factory=dict)
    """Pixel counts, for the metrics that are pooled over the set."""
    histograms: dict[str, Histogram] = field(default_factory=dict)
    out_of_distribution: bool = False
    refusal: str | None = None

    def add(self, metrics: Metrics) -> None:
        for name, value in metrics.items():
            if isinstance(value, Pooled):
                self.metrics[name], self.weights[name] = value
            elif isinstance(value, Histogram):
                self.metrics[name], self.histograms[name] = value.median, value
            else:
                self.metrics[name] = float(value)


@dataclass
class Scores:
    model: str
    protocol: str
    alignment: str
    frames: list[FrameScore] = field(default_factory=list)
    headline: str | None = None
    """The metric that the dataset's leaderboard ranks by."""
    data: str = ""
    in_metres: bool = True
    empty: int = 0
    """Frames left out because they have no pixel to score."""
    missing: int = 0
    """Frames left out because they have no prediction."""
    refusals: dict[str, str] = field(default_factory=dict)
    """Pairs left out because they are not rectified, each with its cause."""
    unfamiliar: int = 0
    """Frames that are out of distribution for a metric model. They are scored like the rest."""
    histograms: dict[str, Histogram] = field(default_factory=dict)

    def add(self, frame: FrameScore) -> None:
        self._pool(frame.histograms)
        frame.histograms = {}  # so that memory does not grow with the frames
        if frame.out_of_distribution:
            self.unfamiliar += 1
        if frame.refusal:
            self.refusals[frame.name] = frame.refusal
        elif frame.metrics:
            self.frames.append(frame)
        else:
            self.empty += 1

    def absorb(self, others: Iterable["Scores"]) -> None:
        for other in others:
            self.frames += other.frames
            self.empty += other.empty
            self.unfamiliar += other.unfamiliar
            self.refusals |= other.refusals
            self._pool(other.histograms)

    def _pool(self, histograms: dict[str, Histogram]) -> None:
        for name, more in histograms.items():
            so_far = self.histograms.get(name)
            self.histograms[name] = more._replace(counts=more.counts + so_far.counts) if so_far else more

    @property
    def refused(self) -> int:
        return len(self.refusals)

    @property
    def count(self) -> int:
        return len(self.frames)

    @property
    def metrics(self) -> dict[str, float]:
        names, sums, weights = self._by_scene()
        means = dict(zip(names, (sums.sum(axis=0) / weights.sum(axis=0)).tolist(), strict=True))
        return means | {name: histogram.median for name, histogram in self.histograms.items()}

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
            name: (float(a), float(b))
            for name, a, b in zip(names, low, high, strict=True)
            if name not in self.histograms
        }

    def worst(self, count: int) -> list[FrameScore]:
        """By the first metric."""
        name = next(iter(self.metrics))
        sign = 1 if name.endswith("_iou") else -1
        scored = (frame for frame in self.frames if name in frame.metrics)
        return sorted(scored, key=lambda frame: sign * frame.metrics[name])[:count]

    def summary(self) -> dict[str, Any]:
        names = (
            "model", "data", "count", "empty", "missing", "refused", "unfamiliar", "protocol", "alignment", "headline",
            "metrics", "intervals",
        )  # fmt: skip
        return {name: getattr(self, name) for name in names}

    def _by_scene(self) -> tuple[list[str], Array, Array]:
        names = list(dict.fromkeys(name for frame in self.frames for name in frame.metrics))
        names.sort(key=lambda name: name != self.headline)
        scenes = {scene: row for row, scene in enumerate(sorted({frame.scene for frame in self.frames}))}
        sums, weights = np.zeros((2, len(scenes), len(names)))
        for frame in self.frames:
            weight = np.array([frame.weights.get(name, name in frame.metrics) for name in names], float)
            sums[scenes[frame.scene]] += weight * [frame.metrics.get(name, 0) for name in names]
            weights[scenes[frame.scene]] += weight
        return names, sums, weights
