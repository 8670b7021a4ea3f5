"""One feature's time beside a peer's, and the inputs that several benchmarks share."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from depthcli.data.opening import open_dataset
from depthcli.geometry.arrays import Size
from depthcli.io.images import encode_image
from depthcli.io.maps import write_png16

DISTINCT_ROOMS = 16


@dataclass(frozen=True)
class Comparison:
    what: str
    seconds: float
    peer: str
    peer_seconds: float

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.seconds


def write_recording(folder: Path, count: int, size: Size = (640, 480)) -> Path:
    """Rendered rooms for the `folder` dataset: JPEG colour, and 640×480 depth with a sensor's noise."""
    rooms = min(count, DISTINCT_ROOMS)
    pictures, depths = (open_dataset("synthetic", rooms=rooms, resolution=s).frames for s in (size, (640, 480)))
    noise = np.random.default_rng(0)
    for part in ("images", "depth"):
        (folder / part).mkdir(parents=True)
    for index in range(count):
        image, depth = folder / "images" / f"{index}.jpg", folder / "depth" / f"{index}.png"
        if index < rooms:
            image.write_bytes(encode_image(pictures[index].read_image(), "jpeg", quality=92))
            write_png16(depth, depths[index].read_target() + noise.normal(0, 0.002, (480, 640)), 1000)
        else:
            for copy in (image, depth):
                shutil.copy(copy.with_stem(str(index % rooms)), copy)
    (folder / "dataset.toml").write_text("scale = 1000\nfov = 63.3\n")
    return folder
