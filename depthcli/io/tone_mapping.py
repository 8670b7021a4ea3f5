"""High dynamic range, brought down to the 8-bit sRGB that models are trained on."""

from functools import cache
from typing import Literal

import numpy as np

from depthcli.geometry.arrays import Array, by_rows

Transfer = Literal["pq", "hlg"]
REFERENCE_WHITE = 203
"""In cd/m², as ITU-R BT.2408 sets it."""
HLG_PEAK, HLG_GAMMA = 1000, 1.2
KNEE = 0.5
MIDDLE_GREY = 0.18
LEVELS = 65535
BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


def tone_map_signal(signal: Array, transfer: Transfer, wide_gamut: bool) -> Array:
    """From (H, W, 3) uint16 in one of ITU-R BT.2100's transfer functions."""

    def mapped(rows: Array) -> Array:
        light = _light_table(transfer).take(rows)
        if transfer == "hlg":  # HLG stores the scene's light; the display adds this gamma.
            light *= ((light @ BT2020_LUMINANCE) ** (HLG_GAMMA - 1) * (HLG_PEAK / REFERENCE_WHITE))[..., None]
        return _to_srgb(light @ BT2020_TO_BT709.T if wide_gamut else light)

    return by_rows(mapped, signal)


def tone_map_light(light: Array) -> Array:
    """From (H, W, 3) of linear light in any unit, exposed so that its median is middle grey."""
    exposure = np.float32(MIDDLE_GREY / np.median(light[light > 0]))
    return by_rows(lambda rows: _to_srgb(rows * exposure), light)


def _to_srgb(light: Array) -> Array:
    """Keeps what is below the knee, and compresses the rest by Reinhard's curve. White is 1."""
    # One gain for all three channels keeps the hue.
    brightest = np.maximum(np.maximum(light[..., 0], light[..., 1]), np.maximum(light[..., 2], KNEE))
    excess = brightest - KNEE
    gain = (KNEE + (1 - KNEE) * excess / (excess + 1 - KNEE)) / brightest
    return _srgb_table().take((light * (gain * LEVELS)[..., None]).clip(0, LEVELS).astype(np.uint16))


@cache
def _light_table(transfer: Transfer) -> Array:
    signal = np.linspace(0, 1, LEVELS + 1)
    if transfer == "pq":
        root = signal ** (1 / 78.84375)
        nits = 10_000 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
        return (nits / REFERENCE_WHITE).astype(np.float32)
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return np.where(signal <= 0.5, signal**2 / 3, bright).astype(np.float32)


@cache
def _srgb_table() -> Array:
    light = np.linspace(0, 1, LEVELS + 1)
    return np.rint(255 * np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)).astype(
        np.uint8
    )
