"""Maps as colour pictures."""

from functools import cache

import numpy as np

from depthcli.geometry.arrays import Array, is_known

Range = tuple[float, float]
NEARNESS_KINDS = ("inverse", "disparity")
SAMPLES = 20_000


@cache
def _palette() -> Array:
    from matplotlib import colormaps  # slow to import, and many commands never colour anything

    colours = colormaps["inferno"](np.linspace(0.1, 1, 255), bytes=True)[:, :3]
    return np.concatenate([np.zeros((1, 3), np.uint8), colours])


def value_range(*maps: Array) -> Range:
    """The span of the known values, less the outer hundredths."""
    sample = np.concatenate([values.ravel()[:: max(1, values.size // SAMPLES) | 1] for values in maps])
    sample = sample[is_known(sample)]
    low, high = np.percentile(sample, [1, 99]) if sample.size else (1, 1)
    return float(low), float(max(high, low * 1.001))


def colour_map(values: Array, kind: str, span: Range | None = None) -> Array:
    """Near is bright, far is dark and unknown is black, whatever the kind."""
    low, high = span or value_range(values)
    with np.errstate(divide="ignore", invalid="ignore"):
        if kind in NEARNESS_KINDS:
            nearness = (values - low) / (high - low)
        else:
            nearness = np.log(high / values) / float(np.log(high / low))
        levels = (nearness.clip(0, 1) * 254 + 1.5).astype(np.uint8)
    return _palette().take(levels * is_known(values), axis=0)


def colour_normals(normals: Array) -> Array:
    """(H, W, 3) normals as RGB = 255 (n + 1) / 2, so unknown is mid-grey."""
    colours: Array = (normals * 127.5 + 128).clip(0, 255).astype(np.uint8)
    return colours
