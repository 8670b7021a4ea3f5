"""What is known of a camera, or of a stereo rig, before an image is opened."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from depthcli.errors import DepthcliError, UsageError
from depthcli.geometry.arrays import Array, Size
from depthcli.geometry.camera import Camera

if TYPE_CHECKING:
    from depthcli.geometry.rectification import Rectification

NARROWEST_BASELINE, WIDEST_BASELINE = 0.001, 5
"""In metres. Larger numbers are the centimetres and millimetres of ordinary rigs."""
OFF_CENTRE = 1.4
"""A principal point this many times too near or far along a side belongs to another image size."""


@dataclass(frozen=True)
class Calibration:
    fx: float
    fy: float
    centre: tuple[float, float] | None = None
    size: Size | None = None
    baseline: float | None = None
    """In metres."""
    doffs: float = 0
    lone_width: int | None = None
    lone_height: int | None = None
    """Where only one side is stated, the other follows the image's shape."""
    distortion: tuple[float, ...] = ()
    """In OpenCV's order; empty if there is none."""
    fisheye: bool = False
    pose: tuple[float, ...] = ()
    """The 4×4 matrix from its axes to the rig's, row by row, in any unit."""
    right: "Calibration | None" = None
    """A rig's other camera."""
    modes: tuple["Calibration", ...] = ()
    """Where each image size has a calibration of its own."""
    path: Path | None = field(default=None, compare=False)

    def mode(self, size: Size) -> "Calibration":
        found = next((mode for mode in self.modes if mode.size == size), None)
        if self.modes and found is None:
            sizes = ", ".join("{}×{}".format(*mode.size) for mode in self.modes if mode.size)
            raise DepthcliError(f"{self.path} is for views of {sizes}, not {size[0]}×{size[1]}.")
        return replace(found, path=self.path) if found else self

    def rectification(self, size: Size, views: int = 1) -> "Rectification | None":
        """None where no pixel would move. With no `right`, both views of a pair are taken to be this camera's."""
        left = self.mode(size)
        cameras = (left, left.right or left)[:views]
        if not any(one.distortion or one.fisheye for one in cameras) and cameras[-1] is left:
            return None
        from depthcli.geometry.rectification import Lens, parallel, rectification_for  # OpenCV is slow to import

        lenses = [Lens(one.camera(size), one.distortion, one.fisheye) for one in cameras]
        if views > 1 and (motion := left.to_right) is not None:
            return rectification_for(*parallel(lenses[0], lenses[1], motion[:3, :3], motion[:3, 3]))
        return rectification_for(*lenses)

    @property
    def to_right(self) -> Array | None:
        """The 4×4 matrix from its axes to the right camera's, where the two are known to stand apart."""
        if not (self.pose and self.right and self.right.pose):
            return None
        motion = np.linalg.solve(np.reshape(self.right.pose, (4, 4)), np.reshape(self.pose, (4, 4)))
        return motion if np.linalg.norm(motion[:3, 3]) > 1e-9 else None

    def camera(self, size: Size) -> Camera:
        """The real camera for an image of this size, rescaled if the calibration states another."""
        if self.modes:
            return self.mode(size).camera(size)
        width, height = self.calibrated_size(size)
        image = f"this {size[0]}×{size[1]} image"
        if abs(width * size[1] / (height * size[0]) - 1) > 0.02:
            raise DepthcliError(
                f"The intrinsics are for {width}×{height}, which is not the shape of {image}. Was it cropped or turned?"
            )
        cx, cy = self.centre or ((width - 1) / 2, (height - 1) / 2)
        camera = Camera(self.fx, self.fy, cx, cy, width, height).checked()
        across, down = (2 * cx + 1) / width, (2 * cy + 1) / height
        resized = math.isclose(across, down, rel_tol=0.15) and not 1 / OFF_CENTRE < across < OFF_CENTRE
        turned = (self.lone_width or self.lone_height) and not down / OFF_CENTRE < across < down * OFF_CENTRE
        if self.path and not self.size and (resized or turned):
            raise DepthcliError(
                f"{self.path}: the principal point ({cx:g}, {cy:g}) suggests a size near {2 * cx:.0f}×{2 * cy:.0f}, "
                f"not {image}'s. Add the `width` and `height` that the camera was calibrated at."
            )
        return camera.resized(size)

    def calibrated_size(self, size: Size) -> Size:
        """The size whose pixels the intrinsics and `doffs` are in, given the image's."""
        if self.lone_width:
            return self.lone_width, max(1, round(size[1] * self.lone_width / size[0]))
        if self.lone_height:
            return max(1, round(size[0] * self.lone_height / size[1])), self.lone_height
        return self.size or size


@dataclass(frozen=True)
class FieldOfView:
    """A centred camera, by the degrees that it sees across the image."""

    degrees: float

    def camera(self, size: Size) -> Camera:
        return Camera.from_fov(self.degrees, size)


def check_baseline(value: float) -> float:
    """Refuses a baseline that cannot be in metres."""
    if not 0 < value < math.inf:
        raise UsageError(f"The baseline must be a positive number of metres, not {value:g}.")
    if value < NARROWEST_BASELINE:
        raise UsageError(f"A baseline of {value:g} m is under a millimetre. Was it converted to metres twice?")
    if value > WIDEST_BASELINE:
        likely, other = f"millimetres: give {value / 1000:g}", f"centimetres: give {value / 100:g}"
        if value < 30:
            likely, other = other, likely
        raise UsageError(
            f"The baseline is in metres, and {value:g} is over the limit of {WIDEST_BASELINE}. "
            f"It is probably in {likely}. If it is in {other}."
        )
    return value
