"""A made-up picture, for checking that a model runs."""

import numpy as np

from depthcli.geometry.arrays import Array, Size

BLOCK, SHIFT = 5, 4


def probe_pictures(size: Size, stereo: bool) -> tuple[Array, Array | None]:
    """Coloured blocks, and for stereo the same a few pixels to the left."""
    width, height = size
    blocks = np.random.default_rng(0).integers(0, 256, (height, width + SHIFT, 3), np.uint8)
    wide = blocks[np.arange(height)[:, None] // BLOCK, np.arange(width + SHIFT) // BLOCK]
    return wide[:, :width].copy(), wide[:, SHIFT:].copy() if stereo else None
