"""Turns a prediction into its files' contents, and the record that describes them."""

import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from depthcli.errors import DepthcliError
from depthcli.geometry.arrays import Array
from depthcli.geometry.camera import Camera
from depthcli.inference.formats import ENDINGS, RECTIFIED, Style
from depthcli.inference.prediction import Prediction
from depthcli.inference.viewer import write_viewer
from depthcli.io.colours import Range, colour_map, colour_normals, grey_levels
from depthcli.io.maps import png_scale, write_exr, write_npy, write_pfm, write_png16
from depthcli.io.png import write_png
from depthcli.io.shapes import write_glb, write_ply
from depthcli.io.sidecar import Record
from depthcli.kinds import Kind
from depthcli.ops.functional import normals_from_depth

Writer = Callable[[Path], None]
NEED_SHAPE, NEED_FIELD = ("normals", "ply", "glb"), ("sky", "confidence")


@dataclass(frozen=True)
class Ranges:
    """What must be the same for every frame of a clip."""

    colours: Range
    greys: Range
    png_scales: Mapping[Kind, float]


def normal_image(depth: Array, camera: Camera) -> Array:
    normals = normals_from_depth(torch.tensor(depth)[None], torch.from_numpy(camera.matrix))[0].numpy()
    # The last row and column have no neighbours to take a normal from; repeating them hides the seam.
    normals[:, -1], normals[:, :, -1] = (normals[:, -min(2, camera.height)], normals[:, :, -min(2, camera.width)])
    return colour_normals(np.moveaxis(normals, 0, -1))


def cut_off(prediction: Prediction, max_depth: float | None) -> Prediction:
    """With all that is known to be farther made infinitely far."""
    if max_depth is None or (depth := prediction.depth) is None:
        return prediction
    if prediction.kind == Kind.DEPTH:
        return replace(prediction, values=np.where(depth > max_depth, np.float32(np.inf), depth), max_depth=max_depth)
    return replace(prediction, max_depth=max_depth)


def describe(prediction: Prediction) -> Record:
    record: Record = {
        "model": prediction.model,
        "kind": prediction.kind,
        "unit": prediction.unit,
        "size": prediction.camera.size,
        "intrinsics": prediction.camera.values,
        "intrinsics_source": prediction.camera_source,
    }
    if prediction.familiarity is not None:
        record["familiarity"] = round(prediction.familiarity, 3)
    if prediction.baseline:
        record |= {"baseline": prediction.baseline, "doffs": prediction.doffs}
    if prediction.rectified:
        record["rectified"] = True
    if prediction.right_warp is not None:
        record["right_warp"] = prediction.right_warp.tolist()
    if prediction.guidance:
        record["guidance"] = {
            key: value for key, value in asdict(prediction.guidance).items() if value not in (None, ())
        }
    if prediction.max_depth:
        record["max_depth"] = prediction.max_depth
    return record


def scale_keys(kind: Kind, scales: Mapping[Kind, float]) -> Record:
    return {"png_scale" if name == kind else f"{name}_png_scale": scale for name, scale in scales.items()}


def choose_png_scales(style: Style, maps: Mapping[Kind, list[Array]]) -> dict[Kind, float]:
    """A given scale is for the depth where there is one. Inverse depth has no value to spare for what does not fit."""
    scales = {kind: png_scale(kind.png_scale, found, whole=kind == Kind.INVERSE) for kind, found in maps.items()}
    return scales | {list(maps)[-1]: style.png_scale} if style.png_scale else scales


def check_formats(prediction: Prediction, formats: Iterable[str]) -> None:
    for name in formats:
        if name in NEED_FIELD and name not in prediction.fields:
            raise DepthcliError(f"No {name} output: {prediction.model} gives none.")
        if name in NEED_SHAPE and prediction.kind.grows_nearer and not prediction.baseline:
            cause = "disparity gives a shape only with --baseline and --intrinsics or --fov"
            if prediction.right_warp is not None:
                cause = "the pair was out of line, and mended disparity has no true shape. Give the rig's calibration"
            if prediction.kind.unknowns:
                cause = "inverse depth has an unknown shift, so it gives no true shape. Use a metric model"
            raise DepthcliError(f"No {name} output: {cause}.")


def plan_files(
    prediction: Prediction, formats: Iterable[str], style: Style, title: str, ranges: Ranges | None = None
) -> tuple[Record, dict[str, Writer]]:
    """The record, and a writer for each file's ending."""
    check_formats(prediction, formats)
    values, kind, maps = prediction.values, prediction.kind, prediction.maps
    image, camera = prediction.image, prediction.camera
    scales = ranges.png_scales if ranges else choose_png_scales(style, {name: [one] for name, one in maps.items()})
    depth = maps.get(Kind.DEPTH, values)
    colours, greys = (ranges.colours, ranges.greys) if ranges else (None, None)
    others: dict[str, Writer] = {
        "preview": lambda path: write_png(path, colour_map(values, kind, colours, style.colormap)),
        "gray": lambda path: write_png(path, grey_levels(values, kind, greys)),
        "sky": lambda path: write_png(path, prediction.fields["sky"] * np.uint8(255)),
        "confidence": lambda path: write_png(path, np.rint(prediction.fields["confidence"] * 255).astype(np.uint8)),
        "normals": lambda path: write_png(path, normal_image(depth, camera)),
        "ply": lambda path: write_ply(path, prediction.trusted(depth, style.min_confidence), image, camera),
        "glb": lambda path: write_glb(path, prediction.trusted(depth, style.min_confidence), image, camera),
        "html": partial(write_viewer, prediction=prediction, title=title, style=style),
    }
    writers = {ENDINGS[name]: write for name, write in others.items() if name in formats}
    if prediction.rectified:
        writers[RECTIFIED] = lambda path: write_png(path, image)
    for name, one in maps.items():
        of_maps: dict[str, Callable[..., None]] = {
            "png16": partial(write_png16, scale=scales[name]), "npy": write_npy, "pfm": write_pfm, "exr": write_exr,
        }  # fmt: skip
        writers |= {ENDINGS[f].format(kind=name): partial(w, values=one) for f, w in of_maps.items() if f in formats}
    # Tells a rerun that predicted the same from one whose input or weights have changed.
    digest = f"{zlib.crc32(values[::7, ::7].tobytes()):08x}"
    record = describe(prediction) | ({} if prediction.confidence is None else {"min_confidence": style.min_confidence})
    return record | scale_keys(kind, scales) | {"digest": digest, "formats": list(formats)}, writers
