"""The stage after the network: a sensor's depth, or a few known distances, give the prediction true metres."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from depthcli.errors import DepthcliError
from depthcli.geometry.arrays import SHAPE_TOLERANCE, Array, Size, is_valid, size_of
from depthcli.geometry.rectification import Rectification
from depthcli.geometry.resize import resize_nearest
from depthcli.guiding.blas import serial_blas
from depthcli.guiding.completion import complete
from depthcli.guiding.preparing import count_readings, is_dense, sampled
from depthcli.guiding.readings import Readings
from depthcli.guiding.registration import check_registration
from depthcli.inference.prediction import Guidance, Prediction
from depthcli.inference.request import Known
from depthcli.io.guides import Guide, read_guide
from depthcli.kinds import Kind

USUAL_SCALES = {1: "metres", 100: "centimetres", 256: "KITTI's unit", 1000: "millimetres", 5000: "TUM's unit",
                10_000: "tenths of a millimetre"}  # fmt: skip
LARGEST_RATIO, LARGEST_STATED_RATIO = 2.8, 20
"""Between a guide and a model that knows metres, where the unit is assumed, and where the user states it."""
NEAREST_MEDIAN, FARTHEST_MEDIAN = 0.04, 300
"""Metres, for a guide whose unit is assumed."""
FEWEST_SCANNED, UNSCANNED = 1000, 0.1
"""A spinning LiDAR leaves at least this share of the image's top empty."""
NO_MAP = np.zeros((1, 1), np.float32)


@serial_blas
def guided(
    prediction: Prediction, source: Any, scale: float | None, known: Sequence[Known],
    rectification: Rectification | None = None, check: bool = True,
) -> Prediction:  # fmt: skip
    """`source` and `known` lie on the image as it was recorded. Without `check`, any guide is believed."""
    size, nearness = prediction.camera.size, prediction.nearness
    points = _as_points(known, size, rectification)
    guide = Guide(NO_MAP, 1) if source is None else read_guide(source, scale)
    if source is not None:
        try:
            guide = _placed(guide, size, rectification)
            if check:
                readings = sampled(guide.depth, size)
                check_registration(nearness, readings)
                _check_unit(guide, readings, prediction.depth)
                _check_scan_unit(guide, readings, prediction.out_of_distribution)
        except DepthcliError as error:
            raise DepthcliError(f"the guide{f' {source}' if isinstance(source, str | Path) else ''}: {error}") from None
    if not guide.is_metric:
        guide = _at_scale_of(guide, points, prediction.depth)

    seen = prediction.input_size or size
    found = complete(prediction.image, nearness, seen, guide.depth, points, prediction.shift_is_known)
    readings = (sampled(guide.depth, size) + points).sample(2000)
    ratio = None if prediction.depth is None else _ratio(readings, prediction.depth)
    units = None if source is None else guide.scale
    guidance = Guidance(tuple(known), units, found.readings, found.rejected, found.abs_rel, ratio)
    in_metres = guide.is_metric or bool(known) or prediction.depth is not None
    return replace(
        prediction, values=found.depth, kind=Kind.DEPTH if in_metres else Kind.RELATIVE, baseline=None, doffs=0,
        out_of_distribution=prediction.out_of_distribution and not in_metres, guidance=guidance,
        fields=_updated_fields(prediction, found.depth, guide.depth),
    )  # fmt: skip


def _updated_fields(prediction: Prediction, depth: Array, guide: Array) -> dict[str, Array]:
    fields = dict(prediction.fields)
    if "sky" in fields:
        fields["sky"] = np.isinf(depth)
    if "confidence" in fields:
        fields["confidence"] = np.maximum(fields["confidence"], resize_nearest(guide > 0, size_of(depth)))
    return fields


def _as_points(known: Sequence[Known], size: Size, rectification: Rectification | None) -> Readings:
    for x, y, _ in known:
        if not (-0.5 <= x < size[0] - 0.5 and -0.5 <= y < size[1] - 0.5):
            raise DepthcliError(f"The known point {x:g},{y:g} lies outside the {size[0]}×{size[1]} image.")
    values = np.array(known, np.float32).reshape(-1, 3)
    xy = rectification.move_points(values[:, :2]) if rectification and known else values[:, :2]
    if (np.abs(xy + 0.5 - np.divide(size, 2)) > np.divide(size, 2)).any():
        raise DepthcliError("A known point lies in the rim that undistorting cuts off. Choose one nearer the middle.")
    return Readings(xy, np.log(values[:, 2]), size)


def _placed(guide: Guide, size: Size, rectification: Rectification | None) -> Guide:
    (width, height), shape = size_of(guide.depth), size[0] / size[1]
    slack = SHAPE_TOLERANCE + 1 / min(width, height)
    if abs(width / height / shape - 1) > slack:
        cause = "Turn it upright" if abs(height / width / shape - 1) <= slack else "It must show the same view"
        raise DepthcliError(
            f"it is {width}×{height}, which is not the shape of the {size[0]}×{size[1]} image. {cause}."
        )
    depth = rectification.apply(guide.depth, smooth=False) if rectification else guide.depth
    if not count_readings(depth):
        raise DepthcliError("it has no readings.")
    return replace(guide, depth=depth)


def _ratio(readings: Readings, depth: Array) -> float | None:
    """The median of reading over map."""
    found = readings.look_up(depth)
    valid = is_valid(found)
    return float(np.median(np.exp(readings.log_depth[valid]) / found[valid])) if valid.any() else None


def _check_unit(guide: Guide, readings: Readings, metres: Array | None) -> None:
    if not guide.is_metric:
        return
    median, ratio = math.exp(np.median(readings.log_depth)), None if metres is None else _ratio(readings, metres)
    read_as = f"at {guide.scale:g} to a metre, its median is {median:.3g} m"
    if ratio and abs(math.log(ratio)) > math.log(LARGEST_RATIO if guide.scale_is_assumed else LARGEST_STATED_RATIO):
        likely = min(USUAL_SCALES, key=lambda scale: abs(math.log(guide.scale * ratio / scale)))
        raise DepthcliError(
            f"its unit looks wrong: {read_as}, where the model sees {median / ratio:.3g} m. "
            f"Give its --guide-scale, which is {likely} for {USUAL_SCALES[likely]}."
        )
    if guide.scale_is_assumed and not NEAREST_MEDIAN < median < FARTHEST_MEDIAN:
        raise DepthcliError(f"its unit looks wrong: {read_as}. Give --guide-scale, which is 1000 for millimetres.")


def _check_scan_unit(guide: Guide, readings: Readings, is_outdoors: bool) -> None:
    """Laser scans of streets are mostly stored in KITTI's unit, and no model knows a street's metres to tell by."""
    is_scan = len(readings) > FEWEST_SCANNED and readings.xy[:, 1].min() > UNSCANNED * readings.size[1]
    if is_outdoors and is_scan and guide.scale_is_assumed and guide.scale != 1 and not is_dense(guide.depth):
        raise DepthcliError(
            "it looks like a laser scan, whose unit cannot be told. Give --guide-scale, which is 256 for KITTI's "
            "unit and 1000 for millimetres."
        )


def _at_scale_of(guide: Guide, points: Readings, metres: Array | None) -> Guide:
    """For a guide that has a shape but no metres, as most portrait photos do."""
    if len(points):
        return replace(guide, depth=guide.depth * (_ratio(points, guide.depth) or 1))
    ratio = None if metres is None else _ratio(sampled(guide.depth, points.size), metres)
    return replace(guide, depth=guide.depth / (ratio or 1))
