"""What scoring a field is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from depthcli.geometry.arrays import Array, Size
from depthcli.geometry.camera import Camera
from depthcli.kinds import Kind
from depthcli.metrics.protocol import Protocol


class Pooled(NamedTuple):
    """A mean over pixels. Frames are weighted by their counts, where a plain number weighs them alike."""

    mean: float
    pixels: int


class Histogram(NamedTuple):
    """For a median over the pixels of all frames."""

    counts: Array
    bins_per_unit: int

    @property
    def median(self) -> float:
        running = self.counts.cumsum()
        return int(running.searchsorted(running[-1] / 2)) / self.bins_per_unit


Metrics = dict[str, float | Pooled | Histogram]


@dataclass(frozen=True)
class Scoring:
    """The setting in which one frame is scored."""

    protocol: Protocol
    kind: Kind
    """Of the prediction."""
    alignment: str
    camera: Callable[[Size], Camera | None]
    other_field: Callable[[str], Array | None]
    """Reads another of the frame's fields, if it has it."""
