"""Stereo pairs of slanted, curved and thin things before walls and a floor, through two imperfect cameras.

Each thing is a sheet. Both views are resampled from it alike, so that neither is the sharper one.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter
from torch.nn.functional import grid_sample

from depthcli import Array, Size
from depthcli_datasets.synthetic.backdrops import Backdrop, crop_backdrop
from depthcli_datasets.synthetic.details import moulded, parts
from depthcli_datasets.synthetic.outlines import outline
from depthcli_datasets.synthetic.rooms import Random
from depthcli_datasets.synthetic.sheets import Reflection, Sheet
from depthcli_datasets.synthetic.textures import log_uniform, texture, waves

NEAREST_SHARE = 0.18
"""The largest disparity, as a share of the width."""
FARTHEST = 0.3


class View(NamedTuple):
    image: Array
    disparity: Array


class Canvas(NamedTuple):
    image: Array
    disparity: Array
    unlabelled: Array


def _grid(size: Size) -> tuple[Array, Array]:
    """Columns and rows, counted from the middle."""
    x, y = (np.arange(side, dtype=np.float32) - side / 2 for side in size)
    return x[None], y[:, None]


def _walls(random: Random, size: Size, far: float, span: float) -> Iterator[Array]:
    """The disparity of a back wall, and perhaps of a floor and a side wall that meet it."""
    (x, y), (width, height) = _grid(size), size
    yield far + span * (0.15 + random.normal(0, 0.2) * x / width + random.normal(0, 0.1) * y / height)
    if random.random() < 0.65:
        horizon = random.uniform(-0.6, 0.4) * height + random.normal(0, 0.12) * x
        yield far + span * random.uniform(0.4, 1) / (height / 2 - float(horizon.mean())) * (y - horizon)
    if random.random() < 0.4:
        corner = random.uniform(-0.3, 0.3) * width + random.normal(0, 0.08) * y
        yield far + span * random.uniform(0.3, 1.4) / width * (x * float(random.choice([-1, 1])) - corner)


def _relief(random: Random, size: Size, steepness: float) -> tuple[Array, Array]:
    """A thing's disparity about its middle, and the shading that goes with that."""
    x, y = _grid(size)
    across, fold_x = random.laplace(0, steepness, 2).clip(-0.35, 0.35).tolist()
    down, fold_y = random.laplace(0, 1.5 * steepness, 2).tolist()
    if random.random() < 0.15:  # a table's top, seen at a glancing angle
        down = min(random.uniform(0.3, 1.3), 50 / size[1])
    relief, shading = across * x + down * y, np.ones(size[::-1], np.float32)
    kind = random.choice(["flat", "folded", "round", "lumpy"])
    if kind == "folded":
        side = fold_x * (x - random.uniform(-0.3, 0.3) * size[0]) + fold_y * (y - random.uniform(-0.3, 0.3) * size[1])
        relief -= np.abs(side)
        shading += random.normal(0, 0.15) * (side / np.hypot(fold_x, fold_y)).clip(-1, 1)
    elif kind == "round":
        bulge = 1 - (2 * x / size[0]) ** 2 - random.integers(2) * (2 * y / size[1]) ** 2
        relief += bulge * min(size) * steepness * random.uniform(0.3, 1.5)
        shading += random.uniform(0, 0.3) * (bulge - 1)
    elif kind == "lumpy":
        length = log_uniform(random, 10, 60)
        lumps = waves(random, size, length)
        relief += lumps * length * steepness * random.uniform(0.2, 1)
        shading += random.uniform(0, 0.15) * lumps
    return relief, shading[..., None]


def _glossy(random: Random, sheet: Sheet, photos: Sequence[Image.Image]) -> Sheet:
    size = sheet.disparity.shape[1], sheet.disparity.shape[0]
    patches = (2 * waves(random, size, log_uniform(random, 10, 60)) - random.uniform(-0.5, 2)).clip(0, 1)
    lag = float(np.median(sheet.disparity)) * random.uniform(0.1, 0.7)
    return sheet._replace(
        reflection=Reflection(texture(random, size, photos), random.uniform(0.15, 0.7) * patches, lag)
    )


def _sheets(random: Random, size: Size, photos: Sequence[Image.Image], backdrop: Backdrop | None) -> list[Sheet]:
    """From far to near."""
    nearest = max(NEAREST_SHARE * size[0], 2 * FARTHEST)
    span = nearest * random.uniform(0.1, 1)
    far, margin = FARTHEST + (nearest - span) * random.random() ** 2, int(nearest / 2) + 2
    whole = size[0] + 2 * margin, size[1]
    if backdrop:
        far, span = FARTHEST + (far - FARTHEST) * random.random() ** 3, (span + nearest) / 2
        colours, behind, near_edge = crop_backdrop(random, backdrop, whole, far, span)
        sheets = [Sheet(-margin, 0, colours, np.ones_like(behind), behind, near_edge)]
    else:
        walls = [wall.clip(FARTHEST, nearest) for wall in _walls(random, whole, far, span)]
        behind = np.max(walls, axis=0)
        sheets = [Sheet(-margin, 0, texture(random, whole, photos), np.ones_like(wall), wall) for wall in walls]

    things: list[Sheet] = []
    for _ in range(random.integers(0, 7) if backdrop else random.integers(4, 32)):
        side, shape = log_uniform(random, 0.06, 0.55) * size[0], log_uniform(random, 0.55, 1.8)
        extent = max(4, round(side * shape)), max(4, round(side / shape))
        x, y = int(random.integers(whole[0])), int(random.integers(whole[1]))
        middle = behind[y, x] + 1 + max(far + span - behind[y, x], span / 4) * random.random() ** 1.6
        relief, shading = _relief(random, extent, 0.01 + 0.2 * span / size[0])
        colours = texture(random, extent, photos) * shading
        if things and random.random() < 0.2:  # things of one colour meet with hardly an edge
            colours *= (things[-1].colours[::4, ::4].mean((0, 1)) + 0.02) / (colours[::4, ::4].mean((0, 1)) + 0.02)
        disparity = (middle + relief).clip(FARTHEST, nearest)
        left, top = x - margin - extent[0] // 2, y - extent[1] // 2
        things.append(Sheet(left, top, colours, outline(random, extent), disparity))
    return sheets + sorted(things, key=lambda thing: float(thing.disparity.mean()))


def _detailed(random: Random, sheets: list[Sheet], photos: Sequence[Image.Image], share: float) -> Iterator[Sheet]:
    steepness = log_uniform(random, 0.03, 0.25)
    for sheet in sheets:
        if sheet.unlabelled is not None or random.random() >= share:  # a backdrop has its own detail
            yield sheet
            continue
        is_wall = sheet.opacity.all()
        yield (sheet := sheet if is_wall else moulded(random, sheet, steepness))
        if random.random() < (0.3 if is_wall else 0.7):
            yield from parts(random, sheet, steepness, photos)


def _draw(sheet: Sheet, view: Canvas, side: int, sag: Array, random: Random) -> None:
    """`side` is +1 for the left camera and -1 for the right. `sag` is how far each pixel looks below its row."""
    (height, width), (tall, wide) = view.disparity.shape, sheet.disparity.shape
    top, bottom = max(0, sheet.top), min(height, sheet.top + tall)
    if top >= bottom:
        return
    rows = np.arange(top, bottom)[:, None] - sheet.top
    lands = sheet.left + np.arange(wide) + side / 2 * sheet.disparity[rows[:, 0]]
    # Where the sheet folds over, the nearer part hides the farther.
    lands = side * np.maximum.accumulate(side * lands[:, ::side], axis=1)[:, ::side]
    first, last = max(0, int(lands.min())), min(width, int(lands.max()) + 1)
    if first >= last:
        return
    # With the rows laid end to end, one interpolation finds the sheet's column behind every pixel.
    columns, apart = np.arange(first, last), 4 * (width + wide) * rows
    wanted = columns.clip(lands[:, :1], lands[:, -1:]) + apart
    source = np.interp(wanted, (lands + apart).ravel(), np.tile(np.arange(wide), len(rows))).astype(np.float32)
    window = slice(top, bottom), slice(first, last)

    def sampled(planes: Array, columns: Array) -> Array:
        grid = np.stack([(2 * columns + 1) / wide, (2 * (rows + sag[window]) + 1) / tall], -1, dtype=np.float32) - 1
        batch = torch.from_numpy(planes).permute(2, 0, 1)[None].float()
        return grid_sample(batch, torch.from_numpy(grid)[None], "bicubic", "border", False)[0].numpy()

    seen = sampled(np.dstack([sheet.colours, sheet.opacity]), source)
    nearest = rows, np.rint(source).astype(np.intp)
    if reflection := sheet.reflection:
        mirrored = sampled(reflection.colours, source + side * reflection.lag / 2)
        seen[:3] += reflection.strength[nearest] * (mirrored - seen[:3])
    if random.random() < 0.15:  # a sheen, which each camera sees in another place
        sheen = waves(random, (last - first, bottom - top), log_uniform(random, 8, 80)) - random.uniform(0, 1.2)
        seen[:3] += log_uniform(random, 0.02, 0.3) * sheen.clip(min=0)
    seen[:3] *= np.exp(random.normal(0, log_uniform(random, 0.003, 0.15)))  # few surfaces are quite matt

    disparity = (2 * side * (columns - sheet.left - source)).astype(np.float32)
    cover = seen[3].clip(0, 1) * (disparity > view.disparity[window])
    image = view.image[:, window[0], window[1]]
    image += cover * (seen[:3] - image)
    np.copyto(view.disparity[window], disparity, where=cover > 0.5)
    np.copyto(view.unlabelled[window], sheet.unlabelled is not None and sheet.unlabelled[nearest], where=cover > 0.5)


def _develop(image: Array, random: Random, blur: float, noise: float, mismatch: float, grey: bool) -> Array:
    """From the light, (3, H, W), to one camera's bytes, (H, W, 3)."""
    size = image.shape[2], image.shape[1]
    image = image.mean(0, keepdims=True) if grey else image
    softness = blur * random.uniform(0.85, 1.15)
    image = gaussian_filter(image, (0, softness, softness), truncate=2.5)
    gains = np.exp(mismatch * (random.normal() + random.normal(0, 0.2, (len(image), 1, 1)))).astype(np.float32)
    lighting = np.exp(mismatch * random.random() * waves(random, size, log_uniform(random, 40, 400)))
    image = (image * gains * lighting).clip(0, 1) ** float(np.exp(random.normal(0, mismatch / 3)))
    image += noise * random.standard_normal(image.shape if random.random() < 0.5 else size[::-1], np.float32)
    pixels = np.broadcast_to((255 * image + 0.5).clip(0, 255).astype(np.uint8), (3, *size[::-1]))
    return np.ascontiguousarray(np.moveaxis(pixels, 0, -1))


def render_clutter(
    random: Random,
    size: Size,
    photos: Sequence[Image.Image],
    backdrop: Backdrop | None = None,
    gloss: float = 0,
    detail: float = 0,
) -> tuple[View, View]:
    """`gloss` is the share of the surfaces that mirror something, and `detail` of those that are not plain sheets."""
    sheets, (x, y) = _sheets(random, size, photos, backdrop), _grid(size)
    if detail:
        sheets = list(_detailed(random, sheets, photos, detail))
    if gloss:
        sheets = [_glossy(random, sheet, photos) if random.random() < gloss else sheet for sheet in sheets]
    offset, roll, zoom = (random.normal(0, log_uniform(random, 0.03, 0.8), 3)).tolist()
    sag = (offset + roll * x / size[0] + zoom * y / size[1]) / 2
    exposure = log_uniform(random, 0.35, 2) if random.random() < 0.3 else 1
    camera = random.uniform(0.1, 0.75), log_uniform(random, 0.001, 0.015), log_uniform(random, 0.005, 0.35)
    grey, views = random.random() < 0.25, []
    for side in (1, -1):
        view = Canvas(
            np.zeros((3, *size[::-1]), np.float32), np.zeros(size[::-1], np.float32), np.zeros(size[::-1], bool)
        )
        for sheet in sheets:
            _draw(sheet, view, side, side * sag, random)
        views.append(View(_develop(view.image * exposure, random, *camera, grey), view.disparity * ~view.unlabelled))
    return views[0], views[1]


def shrunk(view: View, factor: int) -> View:
    """As a good camera's pair is once reduced: sharp, clean and finely detailed. A pixel at an edge takes one side."""
    height, width = (side // factor for side in view.disparity.shape)
    blocks = view.disparity.reshape(height, factor, width, factor).transpose(1, 3, 0, 2).reshape(-1, height, width)
    middle = np.sort(blocks, axis=0)[len(blocks) // 2]
    disparity = blocks.mean(0, where=(np.abs(blocks - middle) < factor) & ((blocks > 0) == (middle > 0)))
    return View(np.asarray(Image.fromarray(view.image).reduce(factor)), disparity / factor)
