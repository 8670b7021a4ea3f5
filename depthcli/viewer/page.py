"""Fills in the page. Its scripts are read in order, as one."""

import base64
import html
import json
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from depthcli.geometry.arrays import Array
from depthcli.io.images import data_url
from depthcli.kinds import Kind

SCRIPTS = ("measuring.js", "gestures.js", "pictures.js", "cloud.js")
UNITS = {Kind.DEPTH: "m", Kind.DISPARITY: "px", Kind.RELATIVE: "units", Kind.INVERSE: ""}
WHY_NO_METRES = {
    Kind.RELATIVE: "There are no metres here: a camera cannot tell a large, far scene from a small, near one, and "
    "nothing else gave the size. Mark the ends of one length that you know and type it in, and every reading will be "
    "in metres.",
    Kind.INVERSE: "This model tells only nearer from farther: larger is nearer. Two --known distances give it metres.",
    Kind.DISPARITY: "Larger is nearer. Metres need the rig's calibration, or --baseline and a focal length.",
}


def packed(values: Array, dtype: str) -> str:
    return base64.b64encode(values.astype(dtype).tobytes()).decode()


def write_page(
    path: Path, title: str, caption: str, kind: Kind, scene: dict[str, Any], picture: Array | None = None,
    preview: Array | None = None,
) -> None:  # fmt: skip
    assets = files("depthcli.viewer")
    images = {"picture": picture, "preview": preview}
    page = Template((assets / "page.html").read_text("utf-8")).substitute(
        {name: "" if pixels is None else f'src="{data_url(pixels)}"' for name, pixels in images.items()},
        title=html.escape(title),
        caption=html.escape(caption),
        why=WHY_NO_METRES.get(kind, ""),
        scene=json.dumps({"kind": kind, "unit": UNITS[kind], "hasShape": not kind.grows_nearer, **scene}),
        script="\n".join((assets / name).read_text("utf-8") for name in SCRIPTS),
    )
    path.write_text(page, encoding="utf-8", errors="replace")


def name_of(kind: Kind) -> str:
    return kind.unit if kind.unknowns else f"{kind}, in {kind.unit}"
