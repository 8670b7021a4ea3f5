"""Silhouettes for cluttered scenes: solid, holed, thin and ragged."""

import math

import numpy as np
from PIL import Image, ImageDraw

from depthcli import Array, Size
from depthcli_datasets.synthetic.rooms import Random
from depthcli_datasets.synthetic.textures import log_uniform, waves

FINE = 3
"""Outlines are drawn this many times too large, for soft edges."""


def _corners(random: Random) -> Array:
    """(N, 2) within -1 to 1: a box, a polygon or a smooth blob."""
    kind = random.integers(3)
    if kind == 0:
        box = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * 0.85
        return box + random.uniform(-1, 1, (4, 2)) * log_uniform(random, 0.01, 0.15)
    if kind == 1:
        angles = np.sort(random.uniform(0, 2 * math.pi, random.integers(4, 12)))
        radii = random.uniform(random.uniform(0.3, 1), 1, len(angles))
    else:
        angles, orders = np.linspace(0, 2 * math.pi, 64), np.arange(2, 8)[:, None]
        ripples = random.normal(0, 0.4, (6, 1)) / orders * np.cos(orders * angles + random.uniform(0, 7, (6, 1)))
        radii = np.exp(random.random() * ripples.sum(0))
    return np.stack([np.cos(angles), np.sin(angles)], axis=1) * (radii / radii.max())[:, None]


def _sticks(random: Random, draw: ImageDraw.ImageDraw, half: Array, ink: int) -> None:
    """Parallel, as in a fence or a chair's back, or scattered, as twigs and cables are."""
    width, count = round(FINE * log_uniform(random, 1.2, 12)), int(random.integers(1, 8))
    if random.random() < 0.5:
        lean, axes = random.normal(0, 0.1), random.permutation(2)
        paths = [np.array([(at - lean, -1), (at + lean, 1)])[:, axes] for at in np.linspace(-1, 1, count + 2)[1:-1]]
    else:
        along = np.linspace(0, 1, 10)[:, None]
        curve = np.hstack([(1 - along) ** 2, 2 * along * (1 - along), along**2])
        paths = [curve @ random.uniform(-1, 1, (3, 2)) for _ in range(count)]
    for path in paths:
        draw.line(((path + 1) * half).ravel().tolist(), ink, width, joint="curve")


def outline(random: Random, size: Size) -> Array:
    """(H, W) opacity, which is zero along the border."""
    canvas = Image.new("L", (FINE * size[0], FINE * size[1]))
    draw, half = ImageDraw.Draw(canvas), np.divide(canvas.size, 2)
    kind = random.choice(["solid", "holed", "slatted", "sticks", "leaves"], p=[0.52, 0.1, 0.06, 0.24, 0.08])
    corners = _corners(random)
    if kind != "sticks":
        draw.polygon(((corners + 1) * half).ravel().tolist(), 255)
    if kind == "holed":
        draw.polygon(((corners * random.uniform(0.4, 0.92, 2) + 1) * half).ravel().tolist(), 0)
    if kind in ("sticks", "slatted"):
        _sticks(random, draw, half, 255 if kind == "sticks" else 0)
    opacity = np.asarray(canvas.reduce(FINE), np.float32) / 255
    if kind == "leaves":
        length = log_uniform(random, 4, 20)
        opacity *= (length * (waves(random, size, length) - random.uniform(-0.3, 0.6))).clip(0, 1)
    return np.pad(opacity[1:-1, 1:-1], 1)
