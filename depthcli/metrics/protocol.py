"""A dataset's standard way of scoring."""

import math
from dataclasses import dataclass

from depthcli.geometry.arrays import Array, Size

Crop = tuple[float, float, float, float]
"""Top, bottom, left and right, as fractions of the map's size."""


def crop_slices(crop: Crop | None, size: Size) -> tuple[slice, slice]:
    sides = (size[1], size[1], size[0], size[0])
    top, bottom, left, right = (int(f * side + 1e-6) for f, side in zip(crop or (0, 1, 0, 1), sides, strict=True))
    return slice(top, bottom), slice(left, right)


@dataclass(frozen=True)
class Protocol:
    """A dataset's standard way of scoring."""

    name: str = "all valid pixels"
    crop: Crop | None = None
    nearest: float = 1e-3
    farthest: float = math.inf
    """Truth outside this range, in its own unit, is left out. Predicted depth is clamped to it."""
    pooled_outliers: bool = False
    """Count bad pixels over the whole set, as KITTI does, rather than averaging images."""
    headline: str | None = None
    """The metric that the dataset's leaderboard ranks by."""

    def in_range(self, values: Array) -> Array:
        return (values > self.nearest) & (values < self.farthest)
