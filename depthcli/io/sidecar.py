"""The JSON beside a prediction's files, which stays true about each of them.

Its top level describes the last run. Files that earlier runs left, and this one did not replace, are described by
the records under `earlier`.
"""

import json
from pathlib import Path
from typing import Any

Record = dict[str, Any]
OF_FILES = {"files", "formats", "earlier", "settings", "png_scale", "depth_png_scale"}
"""The keys that describe the files, not the prediction."""


def beside(stem: Path, ending: str) -> Path:
    return stem.with_name(f"{stem.name}.{ending}")


def _is_record(record: object) -> bool:
    return (
        isinstance(record, dict)
        and isinstance(files := record.get("files"), list)
        and all(isinstance(name, str) for name in files)
    )


def read_sidecar(stem: Path) -> Record | None:
    """None if there is none, or it is someone else's."""
    try:
        record = json.loads(beside(stem, "json").read_bytes())
    except (OSError, ValueError):
        return None
    if not (_is_record(record) and record.get("tool") == "depthcli"):
        return None
    earlier = record.get("earlier", [])
    return record if isinstance(earlier, list) and all(map(_is_record, earlier)) else None


def records_in(sidecar: Record | None) -> list[Record]:
    """The newest first."""
    if sidecar is None:
        return []
    return [{key: value for key, value in sidecar.items() if key != "earlier"}, *sidecar.get("earlier", [])]


def record_of(stem: Path, name: str) -> Record | None:
    """The one that describes a file."""
    return next((record for record in records_in(read_sidecar(stem)) if name in record["files"]), None)


def _prediction_in(record: Record) -> Record:
    return {key: value for key, value in record.items() if key not in OF_FILES}


def updated(stem: Path, new: Record) -> Record:
    """The sidecar as it must read once the new record's files are in place."""
    new, earlier = json.loads(json.dumps(new)), []
    for old in records_in(read_sidecar(stem)):
        kept = [name for name in old["files"] if name not in new["files"] and (stem.parent / name).exists()]
        # A program that reads only the top level must still get the scale of the PNG that lies there.
        for key, kind in (("png_scale", new["kind"]), ("depth_png_scale", "depth")):
            if key in new and beside(stem, f"{kind}.png").name in kept:
                new[key] = old.get(f"{kind}_png_scale") or old.get("png_scale")
        if kept and _prediction_in(old) == _prediction_in(new):
            new["files"] = sorted(new["files"] + kept)
        elif kept:
            earlier.append(old | {"files": kept})
    return new | {"earlier": earlier} if earlier else new


def encode_sidecar(record: Record) -> bytes:
    return (json.dumps(record, indent=2) + "\n").encode("ascii")
