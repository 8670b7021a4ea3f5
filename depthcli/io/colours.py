"""Maps as colour pictures."""

from functools import cache

import numpy as np

from depthcli.geometry.arrays import Array, by_rows, is_known

Range = tuple[float, float]
NEARNESS_KINDS = ("inverse", "disparity")
SAMPLES = 20_000


@cache
def _palette() -> Array:
    from matplotlib import colormaps  # slow to import, and many commands never colour anything

    colours = colormaps["inferno"](np.linspace(0.1, 1, 255), bytes=True)
    return np.concatenate([np.array([[0, 0, 0, 255]], np.uint8), colours])


def value_range(*maps: Array) -> Range:
    """The span of the known values, less the outer hundredths."""
    sample = np.concatenate([values.ravel()[:: max(1, values.size // SAMPLES) | 1] for values in maps])
    sample = sample[is_known(sample)]
    low, high = np.percentile(sample, [1, 99]) if sample.size else (1, 1)
    return float(low), float(max(high, low * 1.001))


def colour_map(values: Array, kind: str, span: Range | None = None, channels: int = 3) -> Array:
    """Near is bright, far is dark and unknown is black, whatever the kind. Four channels are quicker than three."""
    (low, high), palette = span or value_range(values), np.ascontiguousarray(_palette()[:, :channels])

    def colour(rows: Array) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            if kind in NEARNESS_KINDS:
                nearness = (rows - low) / (high - low)
            else:
                nearness = np.log(high / rows) / float(np.log(high / low))
            levels = (nearness.clip(0, 1) * 254 + 1.5).astype(np.uint8)
        return palette.take(levels * is_known(rows), axis=0)

    return by_rows(colour, values)


def colour_normals(normals: Array) -> Array:
    """(H, W, 3) normals as RGB = 255 (n + 1) / 2, so unknown is mid-grey."""
    colours: Array = (normals * 127.5 + 128).clip(0, 255).astype(np.uint8)
    return colours
