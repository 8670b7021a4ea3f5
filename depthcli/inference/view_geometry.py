"""The stage between reading and the network: which camera the views have, once they are undistorted and in line."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from depthcli.errors import DepthcliError, RefusedPair, UsageError
from depthcli.fields.keys import RIGHT, split_key
from depthcli.geometry.arrays import Array, size_of
from depthcli.geometry.camera import Camera
from depthcli.inference.request import Request
from depthcli.io.images import Photo

if TYPE_CHECKING:  # OpenCV is slow to import, and most single images do not need it
    from depthcli.geometry.rectification import Rectification
    from depthcli.inference.mending import Mending
    from depthcli.inference.row_alignment import RowAlignment
    from depthcli.inference.row_fit import RowFit


@dataclass(frozen=True)
class ViewGeometry:
    camera: Camera
    camera_source: str
    parallax: float = 0
    baseline: float | None = None
    doffs: float = 0
    rectification: "Rectification | None" = None
    mending: "Mending | None" = None
    row_alignment: "RowAlignment | None" = None

    def with_matches(self, fit: "RowFit | None") -> "ViewGeometry":
        from depthcli.inference.pairs import parallax_of
        from depthcli.inference.row_alignment import align_rows

        size = self.camera.size
        return replace(self, parallax=parallax_of(fit, size), row_alignment=align_rows(fit, size))

    def apply(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        moved = dict(inputs)
        for key, values in inputs.items():
            name, view = split_key(key)
            if self.rectification:
                moved[key] = self.rectification.apply(values, view, smooth=name == "image")
        return moved | {RIGHT: self.mending.apply(moved[RIGHT])} if self.mending else moved


def choose_camera(photo: Photo, request: Request, assumed_fov: float) -> ViewGeometry:
    size, calibration = size_of(photo.pixels), request.calibration
    if calibration:
        return ViewGeometry(calibration.camera(size), "intrinsics")
    if request.fov is not None:
        return ViewGeometry(Camera.from_fov(request.fov, size), "fov")
    return ViewGeometry(photo.camera(assumed_fov), "exif" if photo.focal else "assumed")


def find_geometry(
    inputs: Mapping[str, Array], request: Request, found: ViewGeometry, order_is_known: bool = False
) -> tuple[ViewGeometry, dict[str, Array]]:
    """From the real camera to the one that the network is given, and the inputs as it sees them."""
    size = found.camera.size
    calibration = request.calibration and request.calibration.mode(size)
    if request.baseline and found.camera_source == "assumed":
        raise UsageError("Depth from a baseline needs the focal length too: give --intrinsics or --fov.")
    if calibration and (rectification := calibration.rectification(size, 1 + (RIGHT in inputs))):
        found = replace(found, camera=rectification.camera, rectification=rectification)
    moved = found.apply(inputs)
    if RIGHT not in inputs:
        return found, moved
    from depthcli.inference.lining_up import line_up

    baseline = request.baseline or (calibration.baseline if calibration else None)
    doffs = calibration.doffs * size[0] / calibration.calibrated_size(size)[0] if calibration else 0
    try:
        fit, mending = line_up(inputs, moved, calibration, bool(baseline), order_is_known)
    except DepthcliError as error:
        raise RefusedPair(error) from None
    if mending:
        return replace(found, parallax=mending.nearest, mending=mending), moved | {RIGHT: mending.apply(moved[RIGHT])}
    return replace(found.with_matches(fit), baseline=baseline, doffs=doffs), moved


def for_whole_clip(surveyed: Sequence[ViewGeometry]) -> ViewGeometry:
    """A rig does not change, and a warp of its own for each frame would flicker."""
    mended = [one for one in surveyed if one.mending]
    agreeing = mended if 2 * len(mended) > len(surveyed) else [one for one in surveyed if not one.mending]
    shifts = [one.mending.shift if one.mending else 0 for one in agreeing]
    nearest = max(one.parallax - shift for one, shift in zip(agreeing, shifts, strict=True))
    return replace(agreeing[shifts.index(max(shifts))], parallax=nearest + max(shifts))


def check_labelled_pair(inputs: Mapping[str, Array]) -> "RowFit | None":
    """For a dataset's pair, whose labels hold only as it is. Refuses one that no matcher could get right."""
    from depthcli.inference.pairs import inspect_pair

    try:
        return inspect_pair(inputs["image"], inputs[RIGHT])
    except DepthcliError as error:
        raise RefusedPair(error) from None
