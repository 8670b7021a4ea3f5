"""Arrays of any usual channels and range, as 8-bit RGB."""

import numpy as np
from PIL import Image

from depthcli.errors import DepthcliError
from depthcli.geometry.arrays import Array
from depthcli.io.tone_mapping import tone_map_light

STRAY_PERCENT = 1
"""So many floats may be out of range, or not finite, without changing how the rest are read."""
RANGE_MESSAGE = "An image's values must be finite, and run from 0 to 1, 255 or 65535, or be linear light."


def to_rgb(pixels: Array) -> Array:
    """From (H, W, 1 to 4). Alpha is composited over white, as a page shows it."""
    channels = pixels.shape[2]
    colour = _to_bytes(pixels[..., :3] if channels >= 3 else pixels[..., :1].repeat(3, axis=2))
    return _over_white(colour, pixels[..., -1]) if channels in (2, 4) else colour


def _over_white(colour: Array, alpha: Array) -> Array:
    if alpha.dtype != np.uint8:
        alpha = np.nan_to_num(alpha)
        most = float(alpha.max())
        alpha = _scaled(alpha, 1 if most < 2 else 255 if most < 256 else 65535)
    if alpha.min() == 255:
        return colour
    if not alpha.any():
        raise DepthcliError("An image must show something, but every pixel of this one is transparent.")
    page = Image.new("RGB", (alpha.shape[1], alpha.shape[0]), "white")
    page.paste(Image.fromarray(colour), mask=Image.fromarray(alpha))
    return np.asarray(page)


def _to_bytes(colour: Array) -> Array:
    if colour.dtype == np.uint8:
        return np.ascontiguousarray(colour)
    if colour.dtype.kind == "f":
        return _floats_to_bytes(colour.astype(np.float32))
    if colour.min() < 0 or colour.max() > 65535:
        raise DepthcliError(RANGE_MESSAGE)
    return _scaled(colour, 255 if colour.max() < 256 else 65535)


def _floats_to_bytes(colour: Array) -> Array:
    """Floats state no range, so the bulk of the values decides it."""
    sample = colour[:: 1 + len(colour) // 512, :: 1 + colour.shape[1] // 512]
    finite = sample[np.isfinite(sample)]
    if finite.size < sample.size * (1 - STRAY_PERCENT / 100):
        raise DepthcliError(RANGE_MESSAGE)
    lit = finite[finite > 0]
    middle, top = np.percentile(lit, [50, 100 - STRAY_PERCENT]).tolist() if lit.size else (0, 0)
    if np.percentile(finite, STRAY_PERCENT) < -0.1 * top:  # normalised for a network, not overshoot from a filter
        raise DepthcliError(RANGE_MESSAGE)
    colour = np.nan_to_num(colour, copy=False, posinf=1e20).clip(0, 1e20)
    if top < 1.5:
        return _scaled(colour, 1)
    for white in (255, 65535):
        if top < 1.1 * white and (middle > white / 64 or np.array_equal(lit, np.rint(lit))):
            return _scaled(colour, white)
    return tone_map_light(colour)


def _scaled(values: Array, white: int) -> Array:
    return np.rint((values * np.float32(255 / white)).clip(0, 255)).astype(np.uint8)
