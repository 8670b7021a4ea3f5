"""Writes a prediction's files."""

import json
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from depthcli.errors import DepthcliError
from depthcli.geometry.arrays import Array
from depthcli.geometry.camera import Camera
from depthcli.inference.formats import ENDINGS, PNG_SCALES, beside, read_record
from depthcli.inference.prediction import Prediction
from depthcli.inference.viewer import write_viewer
from depthcli.io.colours import Range, colour_map, colour_normals
from depthcli.io.maps import png_scale, write_pfm, write_png16
from depthcli.io.png import write_png
from depthcli.io.shapes import write_glb, write_ply
from depthcli.ops.functional import normals_from_depth
from depthcli.progress import in_threads

LARGE_MAP = 2**21
"""Pixels, from which a prediction's files are worth writing side by side."""


def normal_picture(depth: Array, camera: Camera) -> Array:
    normals = normals_from_depth(torch.tensor(depth)[None], torch.from_numpy(camera.matrix))[0].numpy()
    # The last row and column have no neighbours to take a normal from; repeating them hides the seam.
    normals[:, -1], normals[:, :, -1] = (normals[:, -min(2, camera.height)], normals[:, :, -min(2, camera.width)])
    return colour_normals(np.moveaxis(normals, 0, -1))


def describe(prediction: Prediction, source: str) -> dict[str, Any]:
    record: dict[str, Any] = {
        "tool": "depthcli",
        "source": source,
        "model": prediction.model,
        "kind": prediction.kind,
        "unit": prediction.unit,
        "png_scale": None,
        "size": prediction.camera.size,
        "intrinsics": prediction.camera.values,
        "intrinsics_source": prediction.camera_source,
    }
    if prediction.familiarity is not None:
        record["familiarity"] = round(prediction.familiarity, 3)
    if prediction.kind == "disparity" and prediction.baseline:
        record |= {"baseline": prediction.baseline, "doffs": prediction.doffs}
    return record


def write_record(stem: Path, record: dict[str, Any]) -> None:
    stem.parent.mkdir(parents=True, exist_ok=True)
    beside(stem, "json").write_text(json.dumps(record, indent=2) + "\n", encoding="ascii")


def _pictures(prediction: Prediction, title: str, span: Range | None) -> dict[str, Callable[[Path], None]]:
    """The writers of the formats, other than maps, that this prediction has enough for."""
    image, camera, shape, confidence = (prediction.image, prediction.camera, prediction.shape, prediction.confidence)
    writers: dict[str, Callable[[Path], None]] = {
        "preview": lambda path: write_png(path, colour_map(prediction.values, prediction.kind, span)),
        "html": partial(write_viewer, prediction=prediction, title=title),
    }
    if confidence is not None:
        writers["confidence"] = lambda path: write_png(path, np.rint(confidence * 255).astype(np.uint8))
    if shape is not None:
        writers["normals"] = lambda path: write_png(path, normal_picture(shape, camera))
        writers["ply"] = partial(write_ply, depth=shape, image=image, camera=camera)
        writers["glb"] = partial(write_glb, depth=shape, image=image, camera=camera)
    return writers


def check_formats(prediction: Prediction, formats: Iterable[str]) -> None:
    for name in formats:
        if "{kind}" not in ENDINGS[name] and name not in _pictures(prediction, "", None):
            cause = {
                "inverse": "inverse depth has an unknown shift, so it gives no true shape. Use a metric model",
                "disparity": "disparity gives a shape only with --baseline and --intrinsics or --fov",
            }.get(prediction.kind)
            raise DepthcliError(
                f"No {name} output: {f'{prediction.model} gives none' if name == 'confidence' else cause}."
            )


def write_prediction(
    prediction: Prediction, stem: Path, formats: Iterable[str], source: str, span: Range | None = None
) -> list[Path]:
    """Writes `stem`.json and the formats. An earlier run's files are renewed too, so that all agree."""
    check_formats(prediction, formats)
    earlier = read_record(stem) or {}
    formats = list(dict.fromkeys([*formats, *earlier.get("formats", ())]))
    record = describe(prediction, source)

    maps = {prediction.kind: prediction.values}
    if prediction.kind == "disparity" and (depth := prediction.depth) is not None:
        maps["depth"] = depth
    writers = {
        ENDINGS[name]: write for name, write in _pictures(prediction, stem.name, span).items() if name in formats
    }
    for kind, values in maps.items():
        scale = png_scale(float(values.max()), PNG_SCALES[kind])
        record["png_scale" if kind == prediction.kind else "depth_png_scale"] = scale
        by_format: dict[str, Callable[..., None]] = {
            "png16": partial(write_png16, scale=scale),
            "npy": lambda path, values: np.save(path, values),
            "pfm": write_pfm,
        }
        for name in by_format.keys() & formats:
            writers[ENDINGS[name].format(kind=kind)] = partial(by_format[name], values=values)

    paths = [beside(stem, ending) for ending in sorted(writers)]
    names = [path.name for path in paths]
    for outdated in {Path(name).name for name in earlier.get("files", ())} - set(names):
        if outdated.startswith(f"{stem.name}."):
            stem.with_name(outdated).unlink(missing_ok=True)
    # The record goes first: after a crash it still marks the other files as ours to replace.
    write_record(stem, record | {"formats": formats, "files": names})
    each = in_threads if prediction.values.size > LARGE_MAP else map
    list(each(lambda ending: writers[ending](beside(stem, ending)), writers))
    return [*paths, beside(stem, "json")]
