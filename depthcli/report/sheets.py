"""Contact sheets: rows of labelled tiles in one picture."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from depthcli.data.dataset import Frame
from depthcli.geometry.arrays import Array, size_of
from depthcli.geometry.camera import USUAL_FOV, Camera
from depthcli.geometry.normals import estimate_normals, plane_normals
from depthcli.geometry.resize import resize_image
from depthcli.io.colours import colour_map, colour_normals, value_range
from depthcli.io.files import replacing
from depthcli.io.images import encode_image

TILE_WIDTH, LABEL_HEIGHT, GAP = 320, 20, 4
Tile = tuple[str, Array]


def contact_sheet(rows: list[list[Tile]]) -> Array:
    heights = [min(2 * TILE_WIDTH, max(1, TILE_WIDTH * row[0][1].shape[0] // row[0][1].shape[1])) for row in rows]
    size = max(map(len, rows)) * (TILE_WIDTH + GAP) - GAP, sum(heights) + LABEL_HEIGHT * len(rows)
    sheet = Image.new("RGB", size, "#15171c")
    font, top = ImageFont.load_default(13), 0
    for row, height in zip(rows, heights, strict=True):
        for column, (label, pixels) in enumerate(row):
            left = column * (TILE_WIDTH + GAP)
            label = ascii(label)[1:-1]
            ImageDraw.Draw(sheet).text(
                (left + 2, top + 3), label if len(label) < 46 else "..." + label[-43:], "#e6e8ec", font
            )
            sheet.paste(Image.fromarray(resize_image(pixels, (TILE_WIDTH, height))), (left, top + LABEL_HEIGHT))
        top += height + LABEL_HEIGHT
    return np.asarray(sheet)


def write_sheet(path: Path, sheet: Array) -> None:
    with replacing(path) as draft:
        draft.write_bytes(
            encode_image(sheet, "jpeg" if path.suffix.lower() in (".jpg", ".jpeg") else "png", quality=90)
        )


def frame_camera(frame: Frame, values: Array) -> Camera:
    return frame.read_camera(size_of(values)) or Camera.from_long_fov(USUAL_FOV, size_of(values))


def _pixel_normals(depth: Array, camera: Camera) -> Array:
    """From one-pixel differences, so that ripples show."""
    inverse = 1 / depth
    across, down = (np.diff(inverse, axis=1, append=inverse[:, -1:]), np.diff(inverse, axis=0, append=inverse[-1:]))
    normals = plane_normals(inverse, across, down, camera)
    return np.moveaxis(normals / np.linalg.norm(normals, axis=0), 0, -1)


def prediction_sheet(cases: list[tuple[Frame, Array, str]], kind: str) -> Array:
    """For each frame, prediction and remark: both maps on one colour range, then normals or the error."""
    rows = []
    for frame, pred, remark in cases:
        truth = frame.read_target()
        pred = resize_image(pred, size_of(truth)) * (truth.shape[1] / pred.shape[1] if kind == "disparity" else 1)
        span = value_range(truth)
        row = [
            (frame.name, frame.read_image()),
            (f"predicted {kind} {remark}", colour_map(pred, kind, span)),
            (f"true {kind}, {span[0]:.3g} to {span[1]:.3g}", colour_map(truth, kind, span)),
        ]
        if kind == "disparity":
            row.append(("error, 0 to 5 px", colour_map((np.abs(pred - truth) + 1e-6) * (truth > 0), kind, (0, 5))))
        else:
            camera = frame_camera(frame, truth)
            row.append(("predicted normals", colour_normals(_pixel_normals(np.maximum(pred, 1e-3), camera))))
            row.append(
                ("true normals", colour_normals(frame.normals() if frame.normals else estimate_normals(truth, camera)))
            )
        rows.append(row)
    return contact_sheet(rows)
