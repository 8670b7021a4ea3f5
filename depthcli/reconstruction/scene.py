"""What a reconstruction comes to."""

from dataclasses import dataclass
from pathlib import Path

from depthcli.geometry.arrays import Array
from depthcli.io.maps import read_map
from depthcli.io.poses import read_poses
from depthcli.io.shapes import read_cloud
from depthcli.io.sidecar import Record
from depthcli.kinds import Kind

DEPTH_SCALE = 1000


@dataclass(frozen=True)
class Scene:
    """A finished folder."""

    folder: Path
    record: Record
    """Its scene.json."""

    @property
    def kind(self) -> Kind:
        return Kind(self.record["kind"])

    @property
    def unplaced(self) -> dict[str, str]:
        """The cause for each frame that was left out."""
        return self.record["unplaced"]

    @property
    def poses(self) -> dict[str, Array]:
        """Camera to world, with OpenCV's axes, by the frame's name."""
        return {Path(str(one.name)).stem: one.pose for one in read_poses(self.folder / "transforms.json")}

    @property
    def points(self) -> Array:
        """(N, 3): the fused cloud."""
        return read_cloud(self.folder / "scene.ply")

    def depth(self, name: str) -> Array:
        return read_map(self.folder / "depth" / f"{name}.png", DEPTH_SCALE)
