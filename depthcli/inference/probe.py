"""Made-up inputs, for checking that a model runs."""

from collections.abc import Iterable

import numpy as np

from depthcli.fields.keys import split_key
from depthcli.geometry.arrays import Array, Size
from depthcli.plugin.fields import field_type

BLOCK, SHIFT = 5, 4


def probe_inputs(size: Size, reads: Iterable[str]) -> dict[str, Array]:
    """Coloured blocks, a few pixels further to the left in each next view. Other fields are all ones."""
    width, height = size
    inputs = {}
    for key in reads:
        (name, view), channels = split_key(key), field_type(key).channels
        if name == "image":
            blocks = np.random.default_rng(0).integers(0, 256, (height, width + SHIFT, 3), np.uint8)
            inputs[key] = blocks[np.arange(height)[:, None] // BLOCK, (np.arange(width) + view * SHIFT) // BLOCK]
        else:
            inputs[key] = np.ones((height, width, channels) if channels > 1 else (height, width), np.float32)
    return inputs
