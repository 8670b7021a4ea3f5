"""Contact sheets: rows of labelled tiles in one image."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from depthcli.data.frames import Frame
from depthcli.errors import DepthcliError
from depthcli.fields.inverse import as_inverse
from depthcli.geometry.arrays import Array, size_of
from depthcli.geometry.camera import USUAL_FOV, Camera
from depthcli.geometry.normals import estimate_normals, plane_normals
from depthcli.geometry.resize import resize_image
from depthcli.io.colours import Range, colour_map, colour_normals, colour_range, scale_values, value_range
from depthcli.io.files import check_replaceable, replacing
from depthcli.io.images import encode_image, read_image
from depthcli.kinds import Kind
from depthcli.metrics.alignment import align_depth, fit_line, pick_alignment
from depthcli.metrics.protocol import Protocol, crop_slices
from depthcli.plugin.fields import field_type

TILE_WIDTH, LABEL_HEIGHT, GAP = 320, 20, 4
BACKGROUND = (21, 23, 28)
BAR = (110, 8)
UNITS = {Kind.DEPTH: " m", Kind.DISPARITY: " px"}


class Tile(NamedTuple):
    label: str
    pixels: Array
    scale: tuple[Kind, Range] | None = None


def map_tile(label: str, values: Array, kind: Kind, span: Range | None = None) -> Tile:
    span = span or colour_range(kind, values)
    return Tile(label, colour_map(values, kind, span), (kind, span))


def _draw_scale(sheet: Image.Image, corner: tuple[int, int], kind: Kind, span: Range) -> None:
    """Over a tile's bottom left corner."""
    values, (left, bottom), font = scale_values(kind, span, BAR[0]), corner, ImageFont.load_default(12)
    near, far = f"{values[0]:.3g}", f"{values[-1]:.3g}{UNITS.get(kind, '')}"
    draw, start = ImageDraw.Draw(sheet), left + 8 + round(font.getlength(near))
    draw.rectangle((left, bottom - 16, start + BAR[0] + 8 + font.getlength(far), bottom - 1), BACKGROUND)
    draw.text((left + 4, bottom - 15), near, "#e6e8ec", font)
    draw.text((start + BAR[0] + 4, bottom - 15), far, "#e6e8ec", font)
    sheet.paste(Image.fromarray(colour_map(np.tile(values, (BAR[1], 1)), kind, span)), (start, bottom - 12))


def contact_sheet(rows: list[list[Tile]]) -> Array:
    heights = [min(2 * TILE_WIDTH, max(1, TILE_WIDTH * row[0][1].shape[0] // row[0][1].shape[1])) for row in rows]
    size = max(map(len, rows)) * (TILE_WIDTH + GAP) - GAP, sum(heights) + LABEL_HEIGHT * len(rows)
    sheet = Image.new("RGB", size, BACKGROUND)
    font, top = ImageFont.load_default(13), 0
    for row, height in zip(rows, heights, strict=True):
        for column, (label, pixels, scale) in enumerate(row):
            left = column * (TILE_WIDTH + GAP)
            label = ascii(label)[1:-1]
            ImageDraw.Draw(sheet).text(
                (left + 2, top + 3), label if len(label) < 46 else "..." + label[-43:], "#e6e8ec", font
            )
            sheet.paste(Image.fromarray(resize_image(pixels, (TILE_WIDTH, height))), (left, top + LABEL_HEIGHT))
            if scale:
                _draw_scale(sheet, (left, top + LABEL_HEIGHT + height), *scale)
        top += height + LABEL_HEIGHT
    return np.asarray(sheet)


def _is_sheet(path: Path) -> bool:
    try:
        pixels = read_image(path)
    except DepthcliError:
        return False
    fits = (pixels.shape[1] + GAP) % (TILE_WIDTH + GAP) == 0
    return fits and bool(np.abs(np.median(pixels[0], axis=0) - BACKGROUND).max() < 8)


def check_sheet_path(path: Path) -> None:
    check_replaceable(path, "a contact sheet", _is_sheet)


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


def _comparable(
    frame: Frame, pred: Array, truth: Array, kind: Kind, alignment: str | None, protocol: Protocol
) -> Array:
    """At the truth's size and in its terms, fitted on the pixels that scoring fits it on."""
    own = frame.target_kind or kind
    pred, scored = field_type(kind).resize_predicted(pred, size_of(truth)), np.zeros(truth.shape, bool)
    crop = crop_slices(protocol.crop, size_of(truth))
    scored[crop] = truth[crop] > 0 if own.grows_nearer else protocol.in_range(truth[crop])
    if kind.shared_with(own) == Kind.DISPARITY or not scored.any():
        return pred
    if not own.grows_nearer:
        return align_depth(pred, truth, scored, kind, pick_alignment(kind.shared_with(own), alignment), protocol)
    scale, shift = fit_line(as_inverse(pred, kind)[scored], truth[scored])
    return np.maximum(as_inverse(pred, kind) * scale + shift, 1e-6)


def prediction_sheet(
    cases: list[tuple[Frame, Array, str]], kind: Kind, protocol: Protocol | None = None, alignment: str | None = None
) -> Array:
    """For each frame, prediction and remark: both maps on one colour range, then normals or the error."""
    rows = []
    for frame, pred, remark in cases:
        rows.append([Tile(frame.name, frame.read_image())])
        if (own := frame.target_kind) is None:
            rows[-1].append(map_tile(f"predicted {kind} {remark}", pred, kind))
            continue
        truth = frame.read_target()
        pred = _comparable(frame, pred, truth, kind, alignment, frame.protocol or protocol or Protocol())
        span = value_range(truth)
        rows[-1] += [
            map_tile(f"predicted {own} {remark}", pred, own, span),
            map_tile(f"true {own}", truth, own, span),
        ]
        if own.grows_nearer:
            limit = span[1] / 5 if own.unknowns else 5
            errors = (np.abs(pred - truth) + 1e-6) * (truth > 0)
            rows[-1].append(map_tile("error", errors, own, (0, limit)))
        else:
            camera, normals = frame_camera(frame, truth), frame.read_if_present("normals")
            rows[-1] += [
                Tile("predicted normals", colour_normals(_pixel_normals(pred.clip(1e-3, 1e6), camera))),
                Tile("true normals", colour_normals(estimate_normals(truth, camera) if normals is None else normals)),
            ]
    return contact_sheet(rows)
