"""The names of the files that a prediction can be written to."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from depthcli.errors import unknown_name
from depthcli.plugin.specs import UNITS

ENDINGS = {
    "png16": "{kind}.png",
    "npy": "{kind}.npy",
    "pfm": "{kind}.pfm",
    "preview": "preview.png",
    "normals": "normals.png",
    "confidence": "confidence.png",
    "ply": "ply",
    "glb": "glb",
    "html": "html",
}
DEFAULT_FORMATS = ("png16", "preview")
PNG_SCALES = {"depth": 1000, "relative": 1000, "inverse": 1000, "disparity": 256}
VIDEO_PREVIEW, VIDEO_FRAMES = "preview.mp4", "frames"
PICTURE_OUTPUT = re.compile(rf"(.+)\.(?:{'|'.join(UNITS)}|preview|normals|confidence)\.(?:png|mp4)", re.DOTALL)


def parse_formats(given: str | Iterable[str]) -> tuple[str, ...]:
    names = re.findall(r"[^,\s]+", given.lower()) if isinstance(given, str) else list(given)
    for name in names or [""]:
        if name not in ENDINGS:
            raise unknown_name("format", name, ENDINGS)
    return tuple(dict.fromkeys(names))


def beside(stem: Path, ending: str) -> Path:
    return stem.with_name(f"{stem.name}.{ending}")


def possible_endings(formats: Iterable[str]) -> set[str]:
    return {"json", *(ENDINGS[name].format(kind=kind) for name in formats for kind in UNITS)}


def read_record(stem: Path) -> dict[str, Any] | None:
    """The JSON that `predict` left beside its outputs; None if there is none or it is someone else's."""
    try:
        record = json.loads(beside(stem, "json").read_bytes())
    except (OSError, ValueError):
        return None
    return record if isinstance(record, dict) and record.get("tool") == "depthcli" else None


def is_own_output(path: Path) -> bool:
    match = PICTURE_OUTPUT.fullmatch(path.name)
    record = read_record(path.with_name(match[1])) if match else None
    return record is not None and path.name in record.get("files", ())
