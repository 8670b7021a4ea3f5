"""Maps as images for people and for image editors."""

from functools import cache

import numpy as np

from depthcli.errors import unknown_name
from depthcli.geometry.arrays import Array, by_rows, is_valid, valid_sample
from depthcli.kinds import Kind

Range = tuple[float, float]
SAMPLES = 20_000
FARTHEST_COLOURED = 6
"""Times the median depth."""
DARKEST = 0.1
"""A colour map's share that is left out, so that far is not as black as invalid."""


@cache
def _palette(name: str) -> Array:
    from matplotlib import colormaps  # slow to import, and many commands never colour anything

    names = {known.lower(): known for known in colormaps}
    if name.lower() not in names:
        raise unknown_name("colour map", name, [known for known in colormaps if not known.endswith("_r")])
    colours = colormaps[names[name.lower()]](np.linspace(DARKEST, 1, 255), bytes=True)
    return np.concatenate([np.array([[0, 0, 0, 255]], np.uint8), colours])


def check_colormap(name: str) -> str:
    if name != "inferno":  # the usual one need not wait for matplotlib
        _palette(name)
    return name


def value_range(*maps: Array) -> Range:
    """The span of the valid values, less the outer hundredths."""
    sample = valid_sample(maps, SAMPLES)
    low, high = np.percentile(sample, [1, 99]) if sample.size else (1, 1)
    return float(low), float(max(high, low * 1.001))


def colour_range(kind: Kind, *maps: Array) -> Range:
    """A distant horizon must not take most of the colours."""
    low, high = value_range(*maps)
    if kind.grows_nearer or not (sample := valid_sample(maps, SAMPLES)).size:
        return low, high
    return low, min(high, FARTHEST_COLOURED * float(np.median(sample)))


def colour_map(values: Array, kind: Kind, span: Range | None = None, name: str = "inferno", channels: int = 3) -> Array:
    """Near is bright and far is dark, whatever the kind. Invalid and infinitely far are black.

    Four channels are quicker than three.
    """
    (low, high), palette = span or colour_range(kind, values), np.ascontiguousarray(_palette(name)[:, :channels])

    def colour(rows: Array) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            nearness = (
                (rows - low) / (high - low) if kind.grows_nearer else np.log(high / rows) / float(np.log(high / low))
            )
            levels = (nearness.clip(0, 1) * 254 + 1.5).astype(np.uint8)
        return palette.take(levels * is_valid(rows), axis=0)

    return by_rows(colour, values)


def scale_values(kind: Kind, span: Range, count: int) -> Array:
    """At even steps along the colours, from near to far."""
    return np.linspace(span[1], span[0], count) if kind.grows_nearer else np.geomspace(*span, count)


def _nearness(values: Array, kind: Kind) -> Array:
    return values if kind.grows_nearer else 1 / values


def grey_range(kind: Kind, *maps: Array) -> Range:
    """The whole span of inverse depth."""
    ends = _nearness(np.array([(values.min(), values.max()) for values in maps]), kind)
    return float(ends.min()), float(ends.max())


def grey_levels(values: Array, kind: Kind, span: Range | None = None) -> Array:
    """Inverse depth over all 16 bits, with white for near."""
    low, high = span or grey_range(kind, values)
    gain = 65535 / max(high - low, 1e-12)
    return by_rows(lambda rows: ((_nearness(rows, kind) - low) * gain + 0.5).clip(0, 65535).astype(np.uint16), values)


def colour_normals(normals: Array) -> Array:
    """(H, W, 3) normals as RGB = 255 (n + 1) / 2, so invalid is mid-grey."""
    colours: Array = (normals * 127.5 + 128).clip(0, 255).astype(np.uint8)
    return colours
