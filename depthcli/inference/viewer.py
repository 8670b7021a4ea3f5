"""One offline page on which to inspect and measure a prediction."""

import base64
import html
import json
import math
from importlib.resources import files
from pathlib import Path
from string import Template

import numpy as np

from depthcli.geometry.edges import solid_depth
from depthcli.inference.formats import Style
from depthcli.inference.prediction import Prediction
from depthcli.io.colours import colour_map
from depthcli.io.images import data_url
from depthcli.kinds import Kind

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
    scene = {
        "kind": kind,
        "step": step,
        "size": camera.size,
        "intrinsics": camera.values,
        "hasShape": shape is not None,
    }
    assets = files("depthcli.inference")
    page = Template((assets / "viewer.html").read_text("utf-8")).substitute(
        title=html.escape(title),
        caption=html.escape(
            f"{prediction.model} · {prediction.kind}, in {prediction.unit} · camera: {prediction.camera_source}"
        ),
        picture=data_url(prediction.image[::step, ::step]),
        preview=data_url(colour_map(values, kind, name=style.colormap)),
        scene=json.dumps(scene),
        values=base64.b64encode(signed.astype("<f4").tobytes()).decode(),
        script=(assets / "viewer.js").read_text("utf-8"),
    )
    path.write_text(page, encoding="utf-8", errors="replace")
