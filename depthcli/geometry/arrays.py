"""The array type and the one meaning of "unknown"."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Size = tuple[int, int]
"""Width, then height."""
PIXELS_IN_CACHE = 2**16


def is_known(values: Array) -> Array:
    known: Array = (values > 0) & (values < np.inf)
    return known


def zero_unknown(values: Array) -> Array:
    return np.where(is_known(values), values, 0).astype(np.float32, copy=False)


def by_rows(function: Callable[[Array], Array], values: Array) -> Array:
    """`function(values)`, a band at a time, so that its intermediate arrays stay in the processor's cache."""
    step = max(1, PIXELS_IN_CACHE // values.shape[1])
    return np.concatenate([function(values[top : top + step]) for top in range(0, len(values), step)])


def size_of(picture: Array) -> Size:
    return picture.shape[1], picture.shape[0]
