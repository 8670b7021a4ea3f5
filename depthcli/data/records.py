"""A training frame as one fixed-size record, at just the resolution that augmentation needs."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress

import numpy as np

from depthcli.data.dataset import Dataset
from depthcli.data.frames import Frame
from depthcli.errors import DepthcliError
from depthcli.fields.base import Motion
from depthcli.fields.keys import split_key
from depthcli.geometry.arrays import Array, Size, size_of
from depthcli.geometry.camera import USUAL_FOV, Camera
from depthcli.plugin.fields import field_type
from depthcli.plugin.recipe import Recipe

Check = Callable[[Frame, Mapping[str, Array]], None]
"""Raises a DepthcliError for a frame that is not fit to train on."""
LABEL_OVERSAMPLING = 1.5
"""Labels are sampled by nearest neighbour, whose error this makes smaller."""


def stored_camera(record: Array) -> Camera:
    fx, fy, cx, cy, width, height = record["camera"].tolist()
    return Camera(fx, fy, cx, cy, int(width), int(height))


def _training_keys(frames: list[Frame], reads: Collection[str]) -> list[str]:
    """What the model reads, and every label. Another view's label is of use only if every frame has it."""
    counts = Counter(key for frame in frames for key in frame.sources)
    labels = [
        key
        for key, count in counts.items()
        if (field := field_type(key)).is_label and field.cached_as and (split_key(key)[1] == 0 or count == len(frames))
    ]
    return list(dict.fromkeys([*reads, *labels, *(name for key in labels for name in field_type(key).implies)]))


def _shrunk(native: Size, wanted: Size, factor: float) -> Size:
    width, height = (min(have, math.ceil(want * factor)) for have, want in zip(native, wanted, strict=True))
    return width, height


class RecordLayout:
    def __init__(self, dataset: Dataset, frames: list[Frame], recipe: Recipe, reads: Collection[str]) -> None:
        self.dataset, self.reads = dataset, tuple(reads)
        self.fields = {key: field_type(key) for key in _training_keys(frames, reads)}
        self.labels = [key for key, field in self.fields.items() if field.is_label and split_key(key)[1] == 0]
        self.motion = min(field.motion for field in self.fields.values())
        input_size, label_size = self._sizes(frames, recipe)
        self.sizes = {key: input_size if key in reads else label_size for key in self.fields}
        columns = [
            (key, field.cached_as, (*self.sizes[key][::-1], *([field.channels] if field.channels > 1 else [])))
            for key, field in self.fields.items()
        ]
        self.dtype = np.dtype([("camera", "f8", (6,)), *columns], align=True)

    def _sizes(self, frames: list[Frame], recipe: Recipe) -> tuple[Size, Size]:
        sizes = []
        for frame in frames[:: max(1, len(frames) // 4)]:
            with suppress(DepthcliError):  # the scan names it
                key = next((key for key in frame.sources if key in self.labels), "image")
                sizes.append((size_of(frame.read_image()), size_of(frame.read(key))))
        image, label = max(sizes, default=(recipe.size, recipe.size))
        if self.motion == Motion.CROP:  # matching is learned at the images' own scale
            return image, image
        zoom = recipe.zoom * math.sqrt(recipe.aspect)
        return _shrunk(image, recipe.size, zoom), _shrunk(
            label, recipe.target_size or recipe.size, LABEL_OVERSAMPLING * zoom
        )

    def decode(self, frame: Frame, check: Check | None = None) -> Array:
        photo, sources = frame.read_photo(), frame.sources
        size, protocol = size_of(photo.pixels), frame.protocol or self.dataset.protocol
        camera = frame.read_camera(size) or photo.camera(USUAL_FOV)
        arrays = {"image": photo.pixels} | {k: frame.read(k) for k in self.fields if k in sources and k != "image"}
        frame.check_shapes(arrays)
        if check:
            check(frame, arrays)
        arrays = {k: self.fields[k].trusted(v, self.dataset.training_crop, protocol) for k, v in arrays.items()}

        record = np.zeros(1, self.dtype)
        record["camera"] = *camera.values, *size
        for key, field in self.fields.items():
            values = arrays[key] if key in arrays else field.derive(arrays, camera)
            record[key] = field.invalid if values is None else field.resize(values, self.sizes[key])
        # Normals count only where depth does.
        own = [key for key in self.labels if key in sources and key != "normals"] or self.labels[:1]
        if not any(self.fields[key].valid(record[key][0]).any() for key in own):
            raise DepthcliError(
                f"{frame.label(own[0]) if own else frame.name}: it has no valid {own[0] if own else 'label'}"
            )
        return record
