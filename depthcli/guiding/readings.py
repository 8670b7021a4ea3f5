"""Measured depths, as points of the image."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from depthcli.geometry.arrays import Array, Size, size_of


@dataclass(frozen=True)
class Readings:
    xy: Array
    """(N, 2) float32, in the image's pixels."""
    log_depth: Array
    size: Size
    """Of the image."""

    @classmethod
    def from_map(cls, depth: Array, size: Size, where: Array | None = None) -> Self:
        """The map may have any size, and is zero where there is no reading."""
        return cls.from_cells(depth, size, np.flatnonzero(depth > 0 if where is None else where))

    @classmethod
    def from_cells(cls, depth: Array, size: Size, at: Array) -> Self:
        """By flat indices."""
        return cls(centres(at, size_of(depth), size), np.log(depth.ravel()[at]), size)

    def __len__(self) -> int:
        return len(self.xy)

    def __getitem__(self, which: Array | slice) -> Self:
        return type(self)(self.xy[which], self.log_depth[which], self.size)

    def __add__(self, other: Self) -> Self:
        return type(self)(np.vstack([self.xy, other.xy]), np.append(self.log_depth, other.log_depth), self.size)

    def sample(self, most: int) -> Self:
        return self if len(self) <= most else self[np.random.default_rng(0).integers(len(self), size=most)]

    @property
    def spacing(self) -> float:
        """In pixels, if they were spread evenly."""
        return math.sqrt(math.prod(self.size) / len(self))

    def look_up(self, values: Array) -> Array:
        """In a map of any size."""
        return look_up(values, self.xy, self.size)


def centres(cells: Array, grid: Size, size: Size) -> Array:
    """(N, 2): where a grid's cells, by their flat indices, lie in an image."""
    xy = np.empty((len(cells), 2), np.float32)
    for axis, index in enumerate(np.divmod(cells, grid[0])[::-1]):
        xy[:, axis] = (index.astype(np.float32) + 0.5) * (size[axis] / grid[axis]) - 0.5
    return xy


def cells_of(xy: Array, size: Size, grid: Size) -> Array:
    """The reverse of `centres`. Points outside get the nearest cell."""
    columns, rows = (
        ((xy[..., axis] + 0.5) * (grid[axis] / size[axis])).astype(np.intp).clip(0, grid[axis] - 1) for axis in (0, 1)
    )
    return rows * grid[0] + columns


def look_up(values: Array, xy: Array, size: Size) -> Array:
    return values.reshape(-1, *values.shape[2:]).take(cells_of(xy, size, size_of(values)), axis=0)


def grid_size(size: Size, cells: int) -> Size:
    """The image's shape with about this many cells, but no finer than the image."""
    shrink = min(1, math.sqrt(cells / math.prod(size)))
    return max(1, round(size[0] * shrink)), max(1, round(size[1] * shrink))
