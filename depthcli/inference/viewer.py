"""The page of one prediction."""

import math
from pathlib import Path

import numpy as np

from depthcli.geometry.edges import solid_depth
from depthcli.inference.formats import Style
from depthcli.inference.prediction import Prediction
from depthcli.io.colours import colour_map, colour_range, scale_values
from depthcli.kinds import Kind
from depthcli.viewer.page import name_of, packed, write_page

CAMERAS = {"exif": "the camera from EXIF", "assumed": "an assumed camera", "model": "the model's own focal length"}
MOST_PIXELS = 1_000_000


def write_viewer(path: Path, prediction: Prediction, title: str, style: Style) -> None:
    step = math.ceil(math.sqrt(prediction.values.size / MOST_PIXELS))
    shape = prediction.depth_up_to_scale
    kind = prediction.kind if shape is None or prediction.kind == Kind.RELATIVE else Kind.DEPTH
    values = (prediction.values if shape is None else shape)[::step, ::step]
    camera = prediction.camera.subsampled(step)
    signed = values
    if shape is not None:  # A distrusted or floating pixel can be read, but its minus sign keeps it out of the cloud.
        trusted = prediction.trusted(shape, style.min_confidence)[::step, ::step]
        signed = np.where(solid_depth(trusted, camera) > 0, values, -values)
    span = colour_range(kind, values)
    stops = colour_map(scale_values(kind, span, 17)[None], kind, span, style.colormap)[0]
    scene = {
        "step": step,
        "size": camera.size,
        "intrinsics": camera.values,
        "values": packed(signed, "<f4"),
        "scale": {
            "colours": [f"#{bytes(stop).hex()}" for stop in stops],
            "ticks": scale_values(kind, span, 3).tolist(),
        },
    }
    caption = f"{prediction.model} · {name_of(kind)} · {CAMERAS.get(prediction.camera_source, 'the given camera')}"
    write_page(
        path,
        title,
        caption,
        kind,
        scene,
        prediction.image[::step, ::step],
        colour_map(values, kind, span, style.colormap),
    )
