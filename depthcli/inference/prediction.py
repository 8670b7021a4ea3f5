"""What a model says about one image."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from depthcli.geometry.arrays import Array, Size
from depthcli.geometry.camera import Camera, depth_from_disparity
from depthcli.geometry.resize import resize_nearest
from depthcli.kinds import Kind


@dataclass(frozen=True)
class Guidance:
    """What guided a prediction, and how well the model agreed."""

    known: tuple[tuple[float, float, float], ...]
    scale: float | None
    """The stored units per metre of the guide's map, if there was one."""
    readings: int
    rejected: int
    abs_rel: float
    """Of the unguided prediction against the readings, after one scale and shift."""
    ratio: float | None
    """The median of reading over prediction, where the model gave metres."""


@dataclass(frozen=True)
class Prediction:
    values: Array
    """(H, W) float32, at the size of the upright image. Depth is infinite in the sky."""
    kind: Kind
    image: Array
    camera: Camera
    camera_source: str
    """intrinsics, fov, exif, model or assumed."""
    model: str
    familiarity: float | None = None
    """The nearest-neighbour out-of-distribution score: how like the training images this one is, from -1 to 1."""
    out_of_distribution: bool = False
    """Too unlike them for metres, so that a metric model's depth is only relative."""
    fields: Mapping[str, Array] = field(default_factory=dict)
    """Whatever else the model writes, at the same size."""
    baseline: float | None = None
    doffs: float = 0
    max_depth: float | None = None
    """Where depth was cut off, in metres."""
    rectified: bool = False
    """Whether `image`, and every map, is the undistorted or rectified view."""
    right_warp: Array | None = None
    """The homography that lined up the right view of a pair with no calibration."""
    guidance: Guidance | None = None
    input_size: Size | None = None
    """At which the network saw the image."""

    @property
    def unit(self) -> str:
        return self.kind.unit

    @property
    def intrinsics(self) -> Array:
        """The 3×3 matrix K."""
        return self.camera.matrix

    @property
    def confidence(self) -> Array | None:
        return self.fields.get("confidence")

    @property
    def sky(self) -> Array | None:
        """Booleans, from models that find the sky."""
        return self.fields.get("sky")

    @property
    def maps(self) -> dict[Kind, Array]:
        """`values`, and the depth that a baseline gives."""
        if not self.baseline:
            return {self.kind: self.values}
        depth = depth_from_disparity(self.values, self.camera.fx, self.baseline, self.doffs)
        if self.max_depth:
            depth[depth > self.max_depth] = math.inf
        return {self.kind: self.values, Kind.DEPTH: depth}

    @property
    def depth(self) -> Array | None:
        """Metres, where they are known: from a metric model, or from disparity with a baseline."""
        return self.maps.get(Kind.DEPTH)

    @property
    def nearness(self) -> Array:
        """Inverse depth of some scale, and perhaps shift. Zero is infinitely far."""
        return np.maximum(self.values + np.float32(self.doffs), 0) if self.kind.grows_nearer else 1 / self.values

    def nearness_at(self, size: Size) -> Array:
        return replace(self, values=resize_nearest(self.values, size)).nearness

    @property
    def shift_is_known(self) -> bool:
        return self.kind.unknowns < 2 and self.right_warp is None

    def trusted(self, values: Array, min_confidence: float) -> Array:
        """One of its maps, with zero where the model distrusts it."""
        return values if self.confidence is None else np.where(self.confidence >= min_confidence, values, np.float32(0))

    @property
    def depth_up_to_scale(self) -> Array | None:
        """Enough for normals and point clouds."""
        return self.values if self.kind == Kind.RELATIVE else self.depth
