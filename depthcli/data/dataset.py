"""What a dataset plugin returns: frames that are read only when asked, and how they are scored."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from depthcli.errors import DepthcliError
from depthcli.geometry.arrays import Array, Size, size_of, zero_unknown
from depthcli.geometry.camera import Camera
from depthcli.io.calibration import Calibration, FieldOfView
from depthcli.io.images import Picture, as_picture, read_size
from depthcli.io.maps import read_map

Source = Path | Callable[[], Array]
"""A file in a standard format, or a function that returns the array."""
Crop = tuple[float, float, float, float]
"""Top, bottom, left and right, as fractions of the map's size."""
SPLITS = ("train", "val", "test")


def crop_slices(crop: Crop | None, size: Size) -> tuple[slice, slice]:
    sides = (size[1], size[1], size[0], size[0])
    top, bottom, left, right = (int(f * side + 1e-6) for f, side in zip(crop or (0, 1, 0, 1), sides, strict=True))
    return slice(top, bottom), slice(left, right)


@dataclass(frozen=True, slots=True)
class Frame:
    """One picture or stereo pair, with its ground truth."""

    name: str
    """Unique in the dataset: the picture's path below the root, without its suffix."""
    scene: str
    """The place that it shows. A scene is never on both sides of a split."""
    image: Source
    target: Source
    """Depth, or the left picture's disparity. It may have another size than the picture."""
    scale: float = 1
    """For a target that is a file: stored units per metre, or per pixel."""
    camera: Camera | Calibration | FieldOfView | Callable[[], Camera] | None = None
    split: str | None = None
    """Leave it out to have the frames split by scene."""
    normals: Callable[[], Array] | None = None
    """(H, W, 3), where the dataset has its own."""
    right: Source | None = None
    right_target: Source | None = None
    visible: Callable[[], Array] | None = None
    """Booleans: the pixels that the right camera sees too."""
    files: tuple[Path, ...] = ()
    """Files behind the functions above, so that the training cache notices when they change."""

    def read_picture(self) -> Picture:
        return _picture(self.image)

    def read_image(self) -> Array:
        return self.read_picture().pixels

    def read_right(self) -> Array | None:
        return None if self.right is None else _picture(self.right).pixels

    def read_target(self) -> Array:
        """float32, with zero for unknown."""
        return self._map(self.target)

    def read_right_target(self) -> Array | None:
        return None if self.right_target is None else self._map(self.right_target)

    def read_camera(self, size: Size) -> Camera | None:
        if isinstance(self.camera, Calibration | FieldOfView):  # which describe the picture
            picture = read_size(self.image) if isinstance(self.image, Path) else size_of(self.read_image())
            try:
                return self.camera.camera(picture).resized(size)
            except DepthcliError as error:
                raise DepthcliError(f"{self.name}: {error}") from None
        camera = self.camera() if callable(self.camera) else self.camera
        return camera and camera.resized(size)

    @property
    def label(self) -> str:
        """For messages about the ground truth."""
        return str(self.target) if isinstance(self.target, Path) else self.name

    def check_shapes(self, image: Array, right: Array | None, target: Array) -> None:
        """The target may be smaller or larger than the picture, but must show the same view."""
        (width, height), (target_width, target_height) = size_of(image), size_of(target)
        if right is not None and right.shape != image.shape:
            raise DepthcliError(f"{self.name}: the left and right pictures differ in size")
        if abs(width * target_height / (height * target_width) - 1) > 0.03:
            raise DepthcliError(
                f"{self.label}: it is {target_width}×{target_height}, which is not the shape of its {width}×{height} "
                "picture. Was one of them cropped or turned?"
            )

    def paths(self) -> list[Path]:
        sources = (self.image, self.target, self.right, self.right_target, *self.files)
        return [source for source in sources if isinstance(source, Path)]

    def _map(self, source: Source) -> Array:
        return read_map(source, self.scale) if isinstance(source, Path) else zero_unknown(np.asarray(source()))


def _picture(source: Source) -> Picture:
    return as_picture(source if isinstance(source, Path) else source())


@dataclass(frozen=True)
class Protocol:
    """A dataset's standard way of scoring."""

    name: str = "all known pixels"
    crop: Crop | None = None
    nearest: float = 1e-3
    farthest: float = float("inf")
    """Truth outside this range, in metres, is left out; predictions are clamped to it."""
    pooled_outliers: bool = False
    """Count bad pixels over the whole set, as KITTI does, rather than averaging pictures."""

    def in_range(self, depth: Array) -> Array:
        return (depth > self.nearest) & (depth < self.farthest)


@dataclass(frozen=True)
class Dataset:
    frames: list[Frame]
    protocol: Protocol = Protocol()
    problems: list[str] = field(default_factory=list)
    """What was passed over and why, each naming its file."""
    training_crop: Crop | None = None
    """Depth outside it is not trusted for training."""
    frames_before_stride: int | None = None
    scale_is_known: bool = True
    """False where the user gives the unit, so that `data info` checks it."""

    # depthcli sets the rest.
    name: str = ""
    version: str = ""
    """The plugin's version and options, which key the training cache."""
    has_official_splits: bool = True

    @property
    def stereo(self) -> bool:
        return self.frames[0].right is not None

    def split(self, split: str) -> list[Frame]:
        return [frame for frame in self.frames if split in ("all", frame.split)]

    def nonempty_split(self, split: str) -> list[Frame]:
        if frames := self.split(split):
            return frames
        present = ", ".join(name for name in SPLITS if self.split(name))
        raise DepthcliError(f"The {self.name} data has no {split} frames. It has: {present}.")

    def replace(self, **changes: object) -> "Dataset":
        return dataclasses.replace(self, **changes)  # type: ignore[arg-type]
