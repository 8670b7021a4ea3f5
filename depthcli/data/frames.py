"""A sample: views of one scene, each with a camera and named fields that are read only when asked."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from depthcli.errors import DepthcliError
from depthcli.fields.keys import RIGHT, key_of, split_key
from depthcli.geometry.arrays import SHAPE_TOLERANCE, Array, Size, size_of
from depthcli.geometry.camera import Camera
from depthcli.io.calibration import Calibration, FieldOfView
from depthcli.io.images import Photo, as_photo, read_size
from depthcli.kinds import Kind
from depthcli.metrics.protocol import Protocol
from depthcli.plugin.fields import field_type

if TYPE_CHECKING:
    from depthcli.geometry.rectification import Rectification

FieldSource = Path | Callable[[], Array]
"""A file in a standard format, or a function that returns the array."""
CameraSource = Camera | Calibration | FieldOfView | Callable[[], Camera]
IDENTIFYING_BYTES = 2**14


@dataclass(frozen=True, slots=True)
class View:
    fields: Mapping[str, FieldSource]
    camera: CameraSource | None = None
    scale: float = 1
    """Stored units per metre, or per pixel, in the files of its maps."""
    pose: Array | None = None
    """(4, 4), from camera to world."""
    time: float | None = None
    """In seconds."""

    def read(self, name: str) -> Array:
        source, reader = self.fields[name], field_type(name)
        values = reader.read(source, self.scale) if isinstance(source, Path) else reader.convert(np.asarray(source()))
        return self.undistorted(values, smooth=name == "image")

    def undistorted(self, values: Array, smooth: bool) -> Array:
        """Any map that lies over the image as it was recorded."""
        rectification = self._rectification()
        return rectification.apply(values, smooth=smooth) if rectification else values

    def _rectification(self) -> "Rectification | None":
        if isinstance(self.camera, Calibration) and (self.camera.distortion or self.camera.fisheye):
            return self.camera.rectification(self._recorded_size())
        return None

    def _recorded_size(self) -> Size:
        image = self.fields["image"]
        return read_size(image) if isinstance(image, Path) else size_of(as_photo(image()).pixels)

    def read_camera(self, size: Size) -> Camera | None:
        if rectification := self._rectification():
            return rectification.camera.resized(size)
        if isinstance(self.camera, Calibration | FieldOfView):  # which describe the image
            return self.camera.camera(self._recorded_size()).resized(size)
        camera = self.camera() if callable(self.camera) else self.camera
        return camera and camera.resized(size)


@dataclass(frozen=True, slots=True)
class Frame:
    """One sample. The arguments spell its first view and a rectified right one; `views` is what they come to."""

    name: str
    """Unique in the dataset: the image's path below the root, without its suffix."""
    scene: str
    """The place that it shows. A scene is never on both sides of a split."""
    image: FieldSource
    target: FieldSource | None = None
    """The map of its `kind`. It may have another size than the image."""
    scale: float = 1
    """For maps that are files: stored units per metre, or per pixel."""
    camera: CameraSource | None = None
    split: str | None = None
    """Leave it out to have the frames split by scene."""
    normals: Callable[[], Array] | None = None
    """(H, W, 3), where the dataset has its own."""
    right: FieldSource | None = None
    right_target: FieldSource | None = None
    visible: Callable[[], Array] | None = None
    """Booleans: the pixels that the right camera sees too."""
    files: tuple[Path, ...] = ()
    """Files behind the functions above, so that the training cache notices when they change."""
    kind: Kind | str | None = None
    """Of the target: by default depth, or disparity where there is a right image."""
    fields: Mapping[str, FieldSource] = field(default_factory=dict)
    """Any other fields of the first view, such as sky."""
    pose: Array | None = None
    time: float | None = None
    more_views: tuple[View, ...] = ()
    protocol: Protocol | None = None
    """Where it differs from the dataset's."""

    @property
    def target_kind(self) -> Kind | None:
        if self.target is None:
            return None
        return Kind(self.kind or (Kind.DEPTH if self.right is None else Kind.DISPARITY))

    @property
    def views(self) -> tuple[View, ...]:
        target = str(self.target_kind)
        first = {"image": self.image, target: self.target, "normals": self.normals, "visible": self.visible}
        camera = self.camera
        if isinstance(camera, Calibration) and target == Kind.DISPARITY:  # which only a rectified pair has
            camera = replace(camera, distortion=(), fisheye=False)
        views = [View(_given(first | dict(self.fields)), camera, self.scale, self.pose, self.time)]
        if self.right is not None:
            right = _given({"image": self.right, target: self.right_target})
            views.append(View(right, camera, self.scale, time=self.time))
        return *views, *self.more_views

    @property
    def sources(self) -> dict[str, FieldSource]:
        """The fields of all its views."""
        return {key_of(name, at): source for at, view in enumerate(self.views) for name, source in view.fields.items()}

    def read(self, key: str) -> Array:
        name, view = split_key(key)
        return self.views[view].read(name)

    def read_if_present(self, key: str) -> Array | None:
        return self.read(key) if key in self.sources else None

    def read_photo(self) -> Photo:
        photo = as_photo(self.image if isinstance(self.image, Path) else self.image())
        return replace(photo, pixels=self.views[0].undistorted(photo.pixels, smooth=True))

    def read_image(self) -> Array:
        return self.read("image")

    def read_right(self) -> Array | None:
        return self.read_if_present(RIGHT)

    def read_target(self) -> Array:
        """float32, with zero where invalid."""
        if self.target_kind is None:
            raise DepthcliError(f"{self.name}: it has no depth or disparity")
        return self.read(self.target_kind)

    def read_camera(self, size: Size) -> Camera | None:
        try:
            return self.views[0].read_camera(size)
        except DepthcliError as error:
            raise DepthcliError(f"{self.name}: {error}") from None

    def label(self, key: str) -> str:
        """For messages about a field."""
        source = self.sources.get(key)
        return str(source) if isinstance(source, Path) else self.name

    def check_shapes(self, arrays: Mapping[str, Array]) -> None:
        """A map may be smaller or larger than the image, but must show the same view."""
        width, height = size_of(arrays["image"])
        for key, values in arrays.items():
            reader = field_type(key)
            if values.shape[2:] != ((reader.channels,) if reader.channels > 1 else ()) or values.ndim < 2:
                raise DepthcliError(f"{self.label(key)}: its {key} cannot have the shape {values.shape}")
            if reader.name == "image" and size_of(values) != (width, height):
                raise DepthcliError(f"{self.name}: its images differ in size")
            if abs(width * values.shape[0] / (height * values.shape[1]) - 1) > SHAPE_TOLERANCE:
                raise DepthcliError(
                    f"{self.label(key)}: it is {values.shape[1]}×{values.shape[0]}, which is not the shape of its "
                    f"{width}×{height} image. Was one of them cropped or turned?"
                )

    def paths(self) -> list[Path]:
        return [source for source in (*self.sources.values(), *self.files) if isinstance(source, Path)]

    def identity(self) -> int:
        """Stays the same when the data is moved, or its images renamed or opened by another reader."""
        digest = hashlib.blake2b(digest_size=8)
        if isinstance(self.image, Path):
            with self.image.open("rb") as file:
                digest.update(file.read(IDENTIFYING_BYTES) + b"%d" % file.seek(0, 2))
        else:
            digest.update(ascii((self.name.split("/")[-2:], [path.stat().st_size for path in self.files])).encode())
        return int.from_bytes(digest.digest(), signed=True)


def _given(sources: Mapping[str, FieldSource | None]) -> dict[str, FieldSource]:
    return {name: source for name, source in sources.items() if source is not None}
