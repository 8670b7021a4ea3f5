"""Takes a folder that `depthcli predict` wrote for labels, each paired with its image by its JSON."""

from pathlib import Path

from depthcli import IMAGE_SUFFIXES, Calibration, read_sidecar
from depthcli_datasets.folder.roles import Entry

SUFFIXES = ("npy", "pfm", "exr", "png")
"""Most exact first."""


def predicted_entries(folder: Path, names: list[str], scene: str, problems: list[str]) -> list[Entry]:
    entries = []
    present = set(names)
    for stem in (name.removesuffix(".json") for name in names if name.endswith(".json")):
        if not (record := read_sidecar(folder / stem)):
            continue
        kind, image, written = str(record.get("kind")), folder / str(record.get("source")), present & {*record["files"]}
        if record.get("rectified"):
            image = folder / f"{stem}.rectified.png"
        label = next((name for suffix in SUFFIXES if (name := f"{stem}.{kind}.{suffix}") in written), None)
        if not (image.suffix.lower() in IMAGE_SUFFIXES and image.is_file()):
            problems.append(
                f"{folder / stem}.json: its source, {record.get('source')}, is not an image that is still there"
            )
        elif label is None:
            problems.append(f"{folder / stem}.json: it has no map. Predict with --format png16 or npy")
        else:
            files = {kind: folder / label}
            if f"{stem}.sky.png" in written:
                files["sky"] = folder / f"{stem}.sky.png"
            if "right" in record and not record.keys() & {"rectified", "right_warp"}:
                files["right"] = folder / record["right"]
            fx, fy, cx, cy = record["intrinsics"]
            settings = {
                "scale": record["png_scale"] if label.endswith("png") else 1,
                "camera": Calibration(fx, fy, (cx, cy)),
            }
            entries.append(Entry(image, files, scene, None, folder, settings))
    return entries
