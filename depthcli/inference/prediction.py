"""What a model says about one picture."""

from dataclasses import dataclass

from depthcli.geometry.arrays import Array
from depthcli.geometry.camera import Camera, depth_from_disparity
from depthcli.plugin.specs import UNITS


@dataclass(frozen=True)
class Prediction:
    values: Array
    """(H, W) float32, at the size of the upright picture."""
    kind: str
    """depth, relative, inverse or disparity."""
    image: Array
    camera: Camera
    camera_source: str
    """intrinsics, fov, exif or assumed."""
    model: str
    familiarity: float | None = None
    """How like the training pictures this one is, from -1 to 1."""
    confidence: Array | None = None
    baseline: float | None = None
    doffs: float = 0

    @property
    def unit(self) -> str:
        return UNITS[self.kind]

    @property
    def intrinsics(self) -> Array:
        """The 3×3 matrix K."""
        return self.camera.matrix

    @property
    def depth(self) -> Array | None:
        """Metres, where they are known: from a metric model, or from disparity with a baseline."""
        if self.kind == "disparity" and self.baseline:
            return depth_from_disparity(self.values, self.camera.fx, self.baseline, self.doffs)
        return self.values if self.kind == "depth" else None

    @property
    def shape(self) -> Array | None:
        """Depth, at least up to scale: enough for normals and point clouds."""
        return self.values if self.kind == "relative" else self.depth
