"""The pinhole camera, and a stereo pair of them."""

import math
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from depthcli.errors import DepthcliError
from depthcli.geometry.arrays import Array, Size, is_valid

WIDEST_FOV = 150.0
LEAST_DISPARITY = 0.25
"""Pixels. No matcher can tell less than this from zero."""
USUAL_FOV = 63.3
"""Assumed across the longer side where nothing is known: a Kinect's, or a 29 mm lens's."""


@dataclass(frozen=True, slots=True)
class Camera:
    """Intrinsics in pixels, for an image of the given size. Pixel centres are at integers."""

    fx: float
    fy: float
    cx: float
    cy: float
    width: int
    height: int

    def __post_init__(self) -> None:
        # numpy's own scalars would promote float32 maps to float64, which OpenCV refuses.
        for field in fields(self):
            object.__setattr__(self, field.name, np.asarray(getattr(self, field.name)).item())

    @classmethod
    def centred(cls, focal: float, size: Size) -> Self:
        return cls(focal, focal, (size[0] - 1) / 2, (size[1] - 1) / 2, *size)

    @classmethod
    def from_fov(cls, degrees: float, size: Size) -> Self:
        """From the horizontal field of view."""
        if not 1 <= degrees <= WIDEST_FOV:
            raise DepthcliError(f"The field of view must be 1 to {WIDEST_FOV:g} degrees, not {degrees:g}.")
        return cls.centred(size[0] / 2 / math.tan(math.radians(degrees) / 2), size)

    @classmethod
    def from_long_fov(cls, degrees: float, size: Size) -> Self:
        """From the field of view across the longer side, which turning the camera does not change."""
        return cls.centred(max(size) / 2 / math.tan(math.radians(degrees) / 2), size)

    @property
    def size(self) -> Size:
        return self.width, self.height

    @property
    def values(self) -> tuple[float, float, float, float]:
        return self.fx, self.fy, self.cx, self.cy

    @property
    def matrix(self) -> Array:
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]], np.float32)

    @property
    def fov(self) -> float:
        """The horizontal field of view, in degrees."""
        return math.degrees(2 * math.atan2(self.width / 2, self.fx))

    @property
    def long_fov(self) -> float:
        return max(self.fov, math.degrees(2 * math.atan2(self.height / 2, self.fy)))

    def resized(self, size: Size) -> Self:
        if size == self.size:
            return self
        x, y = size[0] / self.width, size[1] / self.height
        return type(self)(self.fx * x, self.fy * y, (self.cx + 0.5) * x - 0.5, (self.cy + 0.5) * y - 0.5, *size)

    def subsampled(self, step: int) -> Self:
        """The camera of `image[::step, ::step]`."""
        size = -(-self.width // step), -(-self.height // step)
        return type(self)(self.fx / step, self.fy / step, self.cx / step, self.cy / step, *size)

    def cropped(self, left: int, top: int, size: Size) -> Self:
        return type(self)(self.fx, self.fy, self.cx - left, self.cy - top, *size)

    def checked(self) -> Self:
        """Refuses numbers that cannot describe an image of this size."""
        image = f"a {self.width}×{self.height} image"
        if not all(map(math.isfinite, self.values)) or min(self.fx, self.fy) <= 0:
            raise DepthcliError(f"Intrinsics must be finite, with positive focal lengths, not {self.values}.")
        if not 0.25 < self.fx / self.fy < 4:
            raise DepthcliError(f"No camera has fx {self.fx:g} with fy {self.fy:g}. Use points for decimals.")
        if self.fov > WIDEST_FOV:
            raise DepthcliError(
                f"A focal length of {self.fx:g} gives {image} a {self.fov:.0f}° view. It is expected in "
                "pixels, not millimetres: multiply by the image's width over the sensor's."
            )
        if not (-1 <= self.cx <= self.width and -1 <= self.cy <= self.height):
            raise DepthcliError(
                f"The principal point ({self.cx:g}, {self.cy:g}) lies outside {image}. "
                "Are the intrinsics for another size?"
            )
        return self

    def rays(self) -> tuple[Array, Array]:
        """x / z for each column, shaped (W,), and y / z for each row, shaped (H, 1)."""
        x = (np.arange(self.width, dtype=np.float32) - np.float32(self.cx)) / np.float32(self.fx)
        y = (np.arange(self.height, dtype=np.float32) - np.float32(self.cy)) / np.float32(self.fy)
        return x, y[:, None]

    def back_project(self, depth: Array) -> Array:
        """Points (H, W, 3) in camera axes."""
        x, y = self.rays()
        return np.stack([x * depth, y * depth, depth], axis=-1)


def depth_from_disparity(disparity: Array, focal: float, baseline: float, doffs: float = 0) -> Array:
    """Depth in the baseline's unit: zero where the disparity is invalid, and infinite where it is next to none."""
    shifted, valid = disparity + np.float32(doffs), is_valid(disparity)
    depth = np.where(valid, np.float32(np.inf), np.float32(0))
    np.divide(focal * baseline, shifted, out=depth, where=valid & (shifted >= LEAST_DISPARITY))
    return depth
