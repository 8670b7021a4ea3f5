"""The black bars around many stereo photos and films. A matcher takes them for a surface, and guesses at it."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import takewhile

import numpy as np

from depthcli.fields.keys import RIGHT
from depthcli.geometry.arrays import Array, size_of
from depthcli.inference.prediction import Prediction
from depthcli.inference.view_geometry import ViewGeometry
from depthcli.plugin.losses import NEAREST_DEPTH

BLACK = 8
SMALLEST_PICTURE = 32
Bars = tuple[tuple[int, int], tuple[int, int]]
"""Rows above and below, and columns before and after."""


def _black_lines(image: Array) -> int:
    return sum(1 for _ in takewhile(lambda line: line.max() <= BLACK, image))


def find_bars(image: Array) -> Bars | None:
    rows, columns = ((_black_lines(lines), _black_lines(lines[::-1])) for lines in (image, image.swapaxes(0, 1)))
    bars = rows, columns
    return bars if np.any(bars) and min(image.shape[:2] - np.sum(bars, 1)) >= SMALLEST_PICTURE else None


def within_bars(
    predict: Callable[[Mapping[str, Array], ViewGeometry], Prediction],
    inputs: Mapping[str, Array],
    geometry: ViewGeometry,
) -> Prediction:
    """Matches only the picture. The bars get no disparity and no confidence."""
    if not (bars := find_bars(inputs["image"])):
        return predict(inputs, geometry)
    ((top, bottom), (before, after)), (width, height) = bars, geometry.camera.size
    start = min(before, _black_lines(inputs[RIGHT].swapaxes(0, 1)))  # matches may lie further left than the picture
    inside = {key: values[top : height - bottom, start : width - after].copy() for key, values in inputs.items()}
    camera = geometry.camera.cropped(start, top, size_of(inside["image"]))
    found = predict(inside, replace(geometry, camera=camera, parallax=geometry.parallax * width / camera.width))
    return replace(
        found,
        values=np.pad(found.values[:, before - start :], bars, constant_values=NEAREST_DEPTH),
        fields={
            key: np.pad(maps[:, before - start :], (*bars, (0, 0))[: maps.ndim]) for key, maps in found.fields.items()
        },
        image=inputs["image"],
        camera=geometry.camera,
    )
