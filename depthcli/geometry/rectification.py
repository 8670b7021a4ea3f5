"""From real cameras to ideal ones: undistortion, and stereo rectification."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from depthcli.errors import DepthcliError
from depthcli.geometry.arrays import Array, size_of
from depthcli.geometry.camera import Camera

Matrix = tuple[float, ...]
"""Row by row, so that it can be hashed."""
NO_TURN: Matrix = (1, 0, 0, 0, 1, 0, 0, 0, 1)
WIDEST_KEPT = 110
"""Degrees of a fisheye's view. Past it, a pinhole spends most of its pixels on the rim."""
NEGLIGIBLE_SHIFT, NEGLIGIBLE_IN_A_PAIR = 0.5, 0.05
"""Pixels. In a pair, a shift is an error of disparity."""
GRID = 33
LONGEST_SIDE = 32766
"""OpenCV's limit for a remap."""


@dataclass(frozen=True)
class Lens:
    """A real camera."""

    camera: Camera
    distortion: tuple[float, ...] = ()
    """In OpenCV's order."""
    fisheye: bool = False
    turn: Matrix = NO_TURN
    """From its axes to the ideal camera's."""

    def _as_opencv(self, ideal: Camera) -> tuple[Any, Array, Array, Array, Array]:
        """The module for its kind, and the four arrays that describe the way to the ideal camera."""
        parts = self.camera.matrix, self.distortion or (0,) * 4, np.reshape(self.turn, (3, 3)), ideal.matrix
        real, coefficients, turn, wanted = (np.array(part, float) for part in parts)
        return cv2.fisheye if self.fisheye else cv2, real, coefficients, turn, wanted

    def sources(self, ideal: Camera) -> tuple[Array, Array]:
        """For each of the ideal camera's pixels, the x and y of the real one's."""
        model, *arrays = self._as_opencv(ideal)
        x, y = model.initUndistortRectifyMap(*arrays, ideal.size, cv2.CV_32FC1)
        return x, y

    def ideal_points(self, xy: Array, ideal: Camera) -> Array:
        """The other way, for (N, 2) pixels."""
        model, real, coefficients, turn, wanted = self._as_opencv(ideal)
        moved = model.undistortPoints(xy[:, None].astype(float), real, coefficients, R=turn, P=wanted)
        return np.asarray(moved, np.float32).reshape(-1, 2)

    def sampled_sources(self, ideal: Camera) -> tuple[Array, Array]:
        """The same on a grid that runs from corner to corner."""
        x, y = ((GRID - 1) / max(1, side - 1) for side in ideal.size)
        return self.sources(Camera(ideal.fx * x, ideal.fy * y, ideal.cx * x, ideal.cy * y, GRID, GRID))

    def fills(self, ideal: Camera) -> bool:
        sides = zip(self.sampled_sources(ideal), self.camera.size, strict=True)
        return all(found.min() >= -0.5 and found.max() <= side - 0.5 for found, side in sides)

    def largest_shift(self, ideal: Camera) -> float:
        x, y = self.sampled_sources(ideal)
        columns, rows = (np.linspace(0, side - 1, GRID) for side in ideal.size)
        return float(np.hypot(x - columns, y - rows[:, None]).max())

    @property
    def middle(self) -> Array:
        """x / z and y / z, in the ideal camera's axes, of what the middle of the image shows."""
        fx, fy, cx, cy = self.camera.values
        ray = np.reshape(self.turn, (3, 3)) @ (
            ((self.camera.width - 1) / 2 - cx) / fx, ((self.camera.height - 1) / 2 - cy) / fy, 1,
        )  # fmt: skip
        return np.asarray(ray[:2] / ray[2])


@dataclass(frozen=True)
class Rectification:
    lenses: tuple[Lens, ...]
    camera: Camera
    """The ideal one, which every view gets."""

    def apply(self, values: Array, view: int = 0, smooth: bool = True) -> Array:
        """A map may have another size than the image. Measured ones must not be `smooth`, which blends at edges."""
        lens, size = self.lenses[view], size_of(values)
        if max(size) > LONGEST_SIDE:
            raise DepthcliError(f"A side of {max(size)} pixels is over the limit of {LONGEST_SIDE} for undistorting.")
        x, y = _kept_sources(replace(lens, camera=lens.camera.resized(size)), self.camera.resized(size))
        if smooth:
            return cv2.remap(values, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        moved = cv2.remap(values.astype(np.float32), x, y, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
        return moved.astype(values.dtype, copy=False)

    def move_points(self, xy: Array) -> Array:
        """(N, 2) pixels of the first view."""
        return self.lenses[0].ideal_points(xy, self.camera)


_kept_sources = lru_cache(maxsize=4)(Lens.sources)


def parallel(left: Lens, right: Lens, rotation: Array, translation: Array) -> tuple[Lens, Lens]:
    """Turns both to face one way, square to the baseline. A point X of the left is RX + T of the right."""
    if abs(translation[0]) < math.hypot(*translation[1:]):
        raise DepthcliError("By their calibration, the two cameras do not stand side by side.")
    matrices = [lens.camera.matrix.astype(float) for lens in (left, right)]
    turns = cv2.stereoRectify(
        matrices[0], np.zeros(5), matrices[1], np.zeros(5), left.camera.size, rotation, translation.reshape(3, 1)
    )
    return replace(left, turn=tuple(turns[0].ravel().tolist())), replace(right, turn=tuple(turns[1].ravel().tolist()))


@lru_cache(maxsize=64)
def rectification_for(*lenses: Lens) -> Rectification | None:
    """To the widest ideal camera that has no blank border. None if the lenses are as good as ideal already."""
    first = lenses[0].camera
    negligible = NEGLIGIBLE_SHIFT if len(lenses) == 1 else NEGLIGIBLE_IN_A_PAIR
    if all(lens.largest_shift(first) < negligible for lens in lenses):
        return None
    across, down = np.mean([lens.middle for lens in lenses], axis=0).tolist()
    shortest = min(first.fx, Camera.from_long_fov(WIDEST_KEPT, first.size).fx)
    found = None
    for focal in np.geomspace(3 * first.fx, shortest, 200).tolist():
        centred = Camera.centred(focal, first.size)
        ideal = replace(centred, cx=centred.cx - focal * across, cy=centred.cy - focal * down)
        if not all(lens.fills(ideal) for lens in lenses):
            break
        found = ideal
    if found is None:
        raise DepthcliError("By the calibration, next to nothing of the image is left. Is it for another camera?")
    return Rectification(lenses, found)
