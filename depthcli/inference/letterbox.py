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


def find_bars(left: Array, right: Array) -> Bars | None:
    """Matches lie further left in the right view, so on that side only what is black in both is a bar."""
    columns = left.swapaxes(0, 1)
    before = min(_black_lines(columns), _black_lines(right.swapaxes(0, 1)))
    bars = (_black_lines(left), _black_lines(left[::-1])), (before, _black_lines(columns[::-1]))
    return bars if np.any(bars) and min(left.shape[:2] - np.sum(bars, 1)) >= SMALLEST_PICTURE else None


def within_bars(
    predict: Callable[[Mapping[str, Array], ViewGeometry], Prediction],
    inputs: Mapping[str, Array],
    geometry: ViewGeometry,
) -> Prediction:
    """Matches only the picture. The bars get no disparity and no confidence."""
    if not (bars := find_bars(inputs["image"], inputs[RIGHT])):
        return predict(inputs, geometry)
    ((top, bottom), (before, after)), (width, height) = bars, geometry.camera.size
    inside = {key: values[top : height - bottom, before : width - after].copy() for key, values in inputs.items()}
    camera = geometry.camera.cropped(before, top, size_of(inside["image"]))
    found = predict(inside, replace(geometry, camera=camera, parallax=geometry.parallax * width / camera.width))
    return replace(
        found,
        values=np.pad(found.values, bars, constant_values=NEAREST_DEPTH),
        fields={key: np.pad(maps, (*bars, (0, 0))[: maps.ndim]) for key, maps in found.fields.items()},
        image=inputs["image"],
        camera=geometry.camera,
    )
