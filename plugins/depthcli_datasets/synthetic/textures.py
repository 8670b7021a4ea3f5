"""Surfaces for cluttered scenes: photographed, drawn, grainy, repeating and plain. All are (H, W, 3), 0 to 1."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from depthcli import Array, Size
from depthcli_datasets.synthetic.rooms import Random

PHOTO_BORDER = 0.03
"""Left out, since recordings often have a blank frame."""


def log_uniform(random: Random, low: float, high: float) -> float:
    return math.exp(random.uniform(math.log(low), math.log(high)))


def waves(random: Random, size: Size, length: float, stretch: float = 1) -> Array:
    """(H, W) smooth noise of about unit strength, which changes over `length` pixels."""
    columns, rows = size[0] / (length * stretch), size[1] * stretch / length
    knots = random.standard_normal((math.ceil(rows) + 2, math.ceil(columns) + 2), np.float32)
    return np.asarray(Image.fromarray(knots).resize(size, Image.Resampling.BICUBIC, (1, 1, columns + 1, rows + 1)))


def _colour(random: Random) -> Array:
    return (random.uniform(0.05, 0.95) * np.exp(random.normal(0, log_uniform(random, 0.03, 0.8), 3))).clip(0, 1)


def _photographed(random: Random, size: Size, photos: Sequence[Image.Image]) -> Array:
    photo = photos[int(random.integers(len(photos)))]
    photo = photo.transpose(Image.Transpose(int(random.integers(7)))) if random.random() < 0.5 else photo
    usable = np.multiply(photo.size, 1 - 2 * PHOTO_BORDER)
    extent = np.minimum(usable, np.multiply(size, log_uniform(random, 0.8, 3.5)))
    corner = np.multiply(photo.size, PHOTO_BORDER) + random.random(2) * (usable - extent)
    pixels = np.asarray(photo.resize(size, Image.Resampling.BICUBIC, (*corner, *(corner + extent))), np.float32)
    tint = np.exp(random.normal(0, 0.12, 3) + random.normal(0, 0.2)) / 255
    tinted: Array = pixels[..., random.permutation(3)] * tint.astype(np.float32)
    return tinted


def _drawn(random: Random, size: Size) -> Array:
    """Overlapping patches of every size, which have the statistics of a photograph."""
    main, variety = _colour(random), log_uniform(random, 0.04, 0.4)
    count = int(4 + math.prod(size) / log_uniform(random, 150, 4000))
    colours = 255 * (main + variety * (random.normal(0, 1, (count, 1)) + random.normal(0, 0.4, (count, 3)))).clip(0, 1)
    canvas = Image.new("RGB", (2 * size[0], 2 * size[1]), tuple((255 * main).astype(int)))
    draw, centres = ImageDraw.Draw(canvas), random.random((count, 2)) * canvas.size
    reaches = np.sort(4 / random.uniform(0.02, 1, count))[::-1, None] * random.uniform(0.3, 1.5, (count, 2))
    boxes = np.hstack([centres - reaches, centres + reaches]).tolist()
    for box, colour, kind in zip(boxes, colours.astype(int).tolist(), random.integers(3, size=count), strict=True):
        (draw.ellipse, draw.rectangle, draw.line)[kind](box, tuple(colour))
    return np.asarray(canvas.reduce(2), np.float32) / 255


def _grain(random: Random, size: Size) -> Array:
    finest, slope = log_uniform(random, 1, 5), random.uniform(-0.5, 0.5)
    stretch = 1 if random.random() < 0.65 else log_uniform(random, 0.25, 4)
    weights = 3.0 ** (slope * np.arange(3))
    octaves = [float(w) * waves(random, size, finest * 3**n, stretch) for n, w in enumerate(weights / weights.sum())]
    return (octaves[0] + octaves[1] + octaves[2])[..., None]


def _repeating(random: Random, size: Size) -> Array:
    y, x = np.ogrid[: size[1], : size[0]]
    if random.random() < 0.4:
        tile = _drawn(random, (int(random.integers(5, 40)), int(random.integers(5, 40))))
        shear = (random.normal(0, 0.15) * y).astype(int)
        tiled: Array = tile[y % tile.shape[0], (x + shear) % tile.shape[1]]
        return tiled
    angle = random.normal(0, 0.1) + random.choice([0, math.pi / 2, random.uniform(0, math.pi)])
    lines = np.zeros(size[::-1], np.float32)
    for turn in (0, math.pi / 2)[: random.integers(1, 3)]:
        period, along = log_uniform(random, 4, 50), x * math.cos(angle + turn) + y * math.sin(angle + turn)
        from_line = np.abs(along.astype(np.float32) % period - period / 2)
        lines = np.maximum(lines, (log_uniform(random, 0.4, period / 3) - from_line + 0.5).clip(0, 1))
    first, second = _colour(random), _colour(random)
    return (first + (second - first) * random.uniform(0.2, 1) * lines[..., None]).astype(np.float32)


def texture(random: Random, size: Size, photos: Sequence[Image.Image]) -> Array:
    kind = random.choice(["image", "drawn", "grainy", "repeating", "plain"], p=[0.45, 0.08, 0.14, 0.11, 0.22])
    if kind == "image" and photos:
        base = _photographed(random, size, photos)
    elif kind in ("image", "drawn"):
        base = _drawn(random, size)
    else:
        base = _repeating(random, size) if kind == "repeating" else _colour(random).astype(np.float32)
    roughness = log_uniform(random, 0.05, 0.6) if kind == "grainy" else log_uniform(random, 0.002, 0.05)
    shading = log_uniform(random, 0.01, 0.2) * waves(random, size, log_uniform(random, 30, 300))[..., None]
    surface: Array = base * (1 + shading + roughness * _grain(random, size))
    return surface
