"""The formats that a prediction can be written in, and their settings. Imports no numpy."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from depthcli.errors import UsageError, unknown_name
from depthcli.io.sidecar import record_of
from depthcli.kinds import Kind

ENDINGS = {
    "png16": "{kind}.png",
    "npy": "{kind}.npy",
    "pfm": "{kind}.pfm",
    "exr": "{kind}.exr",
    "preview": "preview.png",
    "gray": "gray.png",
    "sky": "sky.png",
    "normals": "normals.png",
    "confidence": "confidence.png",
    "ply": "ply",
    "glb": "glb",
    "html": "html",
}
DEFAULT_FORMATS = ("png16", "preview")
DEFAULT_COLORMAP = "inferno"
DEFAULT_MIN_CONFIDENCE = 0.8
VIDEOS = {"preview": "preview.mp4", "gray": "gray.mp4"}
"""The formats that a clip gets as videos, not as a file for each frame."""
VIDEO_FRAMES, RECTIFIED = "frames", "rectified.png"
PAIR_LAYOUTS = ("side-by-side", "cross-eyed", "top-bottom")


def possible_endings(formats: Iterable[str]) -> set[str]:
    return {ENDINGS[name].format(kind=kind) for name in formats for kind in Kind}


OUTPUT_NAME = re.compile(
    rf"(.+?)\.({'|'.join(map(re.escape, [*possible_endings(ENDINGS), *VIDEOS.values(), RECTIFIED]))})", re.DOTALL
)


@dataclass(frozen=True)
class Style:
    colormap: str = DEFAULT_COLORMAP
    png_scale: float | None = None
    max_depth: float | None = None
    """Metres, beyond which everything is written as infinitely far."""
    min_confidence: float = DEFAULT_MIN_CONFIDENCE
    """Below it, a pixel is left out of the 3-D outputs."""

    def __post_init__(self) -> None:
        if not 0 <= self.min_confidence <= 1:
            raise UsageError(f"The least confidence must be 0 to 1, not {self.min_confidence}.")
        for name, value in (("PNG scale", self.png_scale), ("largest depth", self.max_depth)):
            if value is not None and not 0 < value < math.inf:
                raise UsageError(f"The {name} must be a positive number, not {value}.")


def parse_formats(given: str | Iterable[str]) -> tuple[str, ...]:
    names = re.findall(r"[^,\s]+", given.lower()) if isinstance(given, str) else list(given)
    for name in names or [""]:
        if name not in ENDINGS:
            raise unknown_name("format", name, ENDINGS)
    return tuple(dict.fromkeys(names))


def is_own_output(path: Path) -> bool:
    match = OUTPUT_NAME.fullmatch(path.name)
    return bool(match and record_of(path.with_name(match[1]), path.name))
