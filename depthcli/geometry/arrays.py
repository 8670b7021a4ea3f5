"""The array type and the one meaning of "valid"."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Size = tuple[int, int]
"""Width, then height."""
PIXELS_IN_CACHE = 2**16
SHAPE_TOLERANCE = 0.03
"""Maps whose width over height differs by more than this share show different views."""


def is_valid(values: Array) -> Array:
    valid: Array = (values > 0) & (values < np.inf)
    return valid


def zero_invalid(values: Array) -> Array:
    return np.where(is_valid(values), values, 0).astype(np.float32, copy=False)


def valid_sample(maps: Iterable[Array], count: int) -> Array:
    """The valid ones among about `count` values of each map."""
    sample = np.concatenate([values.ravel()[:: max(1, values.size // count) | 1] for values in maps])
    return sample[is_valid(sample)]


def by_rows(function: Callable[[Array], Array], values: Array) -> Array:
    """`function(values)`, a band at a time, so that its intermediate arrays stay in the processor's cache."""
    step = max(1, PIXELS_IN_CACHE // values.shape[1])
    return np.concatenate([function(values[top : top + step]) for top in range(0, len(values), step)])


def size_of(image: Array) -> Size:
    return image.shape[1], image.shape[0]
