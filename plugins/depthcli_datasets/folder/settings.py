"""The scale and the camera, from the small files that lie beside the data."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from depthcli import (
    Calibration,
    DepthcliError,
    Kind,
    Option,
    calibration_from_keys,
    read_calibration,
    read_stored,
    read_text,
    read_toml,
    reading,
)
from depthcli_datasets.pairing import keyed

SCALES = ("scale", "depth_scale", "disparity_scale")
NUMBERS = {name: Option(name, None, "", float, minimum=1e-9) for name in (*SCALES, "fov", "max_depth")}
RIG_KEYS = {"width", "height", "image_width", "image_height", "resolution", "baseline", "doffs"}
CAMERA_KEYS = {"fx", "fy", "cx", "cy", "intrinsics", "k", "camera_matrix", "distortion", "distortion_model", *RIG_KEYS}
CAMERA_FILES = r"((?:camera[-_]?)?intrinsics?|camera|calib(?:ration)?|k)\.(?:txt|json|csv)"
LARGEST_MEDIAN_METRES = 200
ULTRALYTICS_SCALE = 1000


def _flat(table: dict[str, Any]) -> dict[str, Any]:
    """A [camera] heading changes nothing."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        name = key.lower().replace("-", "_").replace(" ", "_")
        flat |= _flat(value) if isinstance(value, dict) else {name: value}
    return flat


def read_settings(folder: Path) -> dict[str, Any]:
    """Any of the scales, fov, max_depth and camera."""
    settings: dict[str, Any] = {}
    for path in keyed(folder, r"(.+)\.ya?ml").values():
        with reading(path, "YAML"):
            keys = yaml.safe_load(read_text(path))
            if isinstance(keys, dict) and keys.keys() & {"depth_scale", "train", "val"}:  # Ultralytics'
                settings["depth_scale"] = float(keys.get("depth_scale", ULTRALYTICS_SCALE))
    tomls = [path for name, path in keyed(folder, r"(.+)\.toml").items() if name != "pyproject"]
    cameras = list(keyed(folder, f"({CAMERA_FILES})").values())
    for found in (tomls, cameras):
        if len(found) > 1:
            raise DepthcliError(f"{found[0]} and {found[1].name} could both describe the data. Remove one.")
    if cameras:
        settings["camera"] = read_calibration(cameras[0])
    return overridden(settings, _read_toml(tomls[0]) if tomls else {})


def overridden(settings: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    replaced = {"camera", "fov"} if {"camera", "fov"} & changes.keys() else set()
    if "scale" in changes:
        replaced |= set(SCALES)
    return {name: value for name, value in settings.items() if name not in replaced} | changes


def _read_toml(path: Path) -> dict[str, Any]:
    keys = _flat(read_toml(path))
    if unknown := keys.keys() - NUMBERS.keys() - CAMERA_KEYS - {"name", "description"}:
        known = "scale, fx, fy, cx, cy, width, height, intrinsics, distortion, fov and max_depth"
        raise DepthcliError(f"{path}: there is no setting called {min(unknown)!r}. There are {known}.")
    try:
        settings = {name: option.convert(keys[name]) for name, option in NUMBERS.items() if name in keys}
    except DepthcliError as error:
        raise DepthcliError(f"{path}: {error}") from None
    if keys.keys() & CAMERA_KEYS - RIG_KEYS:
        with reading(path, "a camera"):
            camera: Calibration = calibration_from_keys(keys)
        if settings.pop("fov", None):
            raise DepthcliError(f"{path}: give the intrinsics or the field of view, not both")
        settings["camera"] = camera
    return settings


def check_scale(targets: list[Path], settings: dict[str, Any], kind: str) -> float:
    """Looks at one file of each type, and stops where its unit would be a guess."""
    scale, stereo = settings.get(f"{kind}_scale", settings.get("scale")), kind == "disparity"
    if Kind(kind).unknowns:  # any unit will do
        return scale or 1
    samples = {}
    for path in targets:
        if path.suffix not in samples:
            with suppress(DepthcliError):  # it is named when it is read
                samples[path.suffix] = path, read_stored(path)
    if not samples:
        read_stored(targets[0])  # says why none can be read
    whole = [path for path, values in samples.values() if values.dtype.kind != "f"]
    floats = {
        path: values[np.isfinite(values) & (values > 0)] for path, values in samples.values() if path not in whole
    }
    example = "256 for KITTI's" if stereo else "1000 for millimetres, 5000 for TUM's, 256 for KITTI's"
    unit = "pixel" if stereo else "metre"
    advice = f"Give the stored units per {unit} with --scale, or as `scale` in a dataset.toml: {example}."
    if whole and scale is None:
        raise DepthcliError(f"{whole[0]}: it holds whole numbers, in a unit that the file does not say. {advice}")
    if whole and floats and scale != 1:
        raise DepthcliError(
            f"{whole[0]} holds whole numbers and {next(iter(floats))} floats. One scale cannot be right for both."
        )
    for path, values in floats.items():
        if scale is None and not stereo and values.size and np.median(values) > LARGEST_MEDIAN_METRES:
            raise DepthcliError(
                f"{path}: its median is {np.median(values):.0f}, which is unlikely to be metres. {advice}"
            )
    return scale or 1
