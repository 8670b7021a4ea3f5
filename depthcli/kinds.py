"""How much a map of depth knows. Losses, alignment and output formats follow from that."""

from enum import StrEnum
from typing import Self


class Kind(StrEnum):
    """A kind equals its name, which is also that of the field that holds such a map."""

    unit: str
    grows_nearer: bool
    """Larger values are nearer."""
    unknowns: int
    """What must be fitted to compare it with the truth: nothing, a scale, or a scale and a shift."""
    png_scale: int
    """The usual stored units per unit."""
    reads: tuple[str, ...]
    """The fields that it is usually predicted from."""
    task: str
    """The half of a dataset that holds its labels."""

    DEPTH = "depth", "metres", False, 0, 1000
    RELATIVE = "relative", "depth up to scale", False, 1, 1000
    INVERSE = "inverse", "inverse depth up to scale and shift", True, 2, 1000
    DISPARITY = "disparity", "pixels", True, 0, 256, ("image", "right"), "stereo"

    def __new__(
        cls, name: str, unit: str = "", grows_nearer: bool = False, unknowns: int = 0, png_scale: int = 1,
        reads: tuple[str, ...] = ("image",), task: str = "depth",
    ) -> Self:  # fmt: skip
        kind = str.__new__(cls, name)
        kind._value_, kind.unit, kind.grows_nearer, kind.unknowns = name, unit, grows_nearer, unknowns
        kind.png_scale, kind.reads, kind.task = png_scale, reads, task
        return kind

    def __repr__(self) -> str:
        return repr(self.value)

    def shared_with(self, other: "Kind") -> "Kind":
        """The kind in which the two can be compared, which knows no more than either."""
        if self.task != other.task:  # without its calibration, disparity is inverse depth up to scale and shift
            return Kind.INVERSE
        return max(self, other, key=lambda kind: kind.unknowns)
