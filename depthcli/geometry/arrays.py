"""The array type and the one meaning of "unknown"."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Size = tuple[int, int]
"""Width, then height."""


def is_known(values: Array) -> Array:
    known: Array = (values > 0) & (values < np.inf)
    return known


def zero_unknown(values: Array) -> Array:
    return np.where(is_known(values), values, 0).astype(np.float32, copy=False)


def size_of(picture: Array) -> Size:
    return picture.shape[1], picture.shape[0]
