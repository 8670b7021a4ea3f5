"""One scale and shift in inverse depth, for the whole image."""

import numpy as np

from depthcli.errors import DepthcliError
from depthcli.geometry.arrays import Array
from depthcli.guiding.readings import Readings

SAMPLED, ROUNDS = 2000, 8
USUAL_ERROR = 0.1
"""Of a prediction, as a share of the depth. It is the scale of Cauchy's loss."""
SHIFT_PRIOR = 0.1
"""In readings: how firmly a known shift is held at zero."""
LEAST_SPREAD = 0.05
STRETCH, HORIZON = 4, 20
"""A shift makes nothing farther than this many times its scaled self; an unknown one, the farthest reading."""


def fit_inverse(nearness: Array, readings: Readings, shift_is_known: bool) -> Array:
    """Inverse depth in 1/m from a map of nearness, by iteratively reweighted least squares. Zero stays the sky."""
    readings = readings.sample(SAMPLED)
    near, depth = readings.look_up(nearness).astype(np.float64), np.exp(readings.log_depth, dtype=np.float64)
    if shift_is_known:
        near, depth = near[near > 0], depth[near > 0]
        if not near.size:
            raise DepthcliError("Every measurement lies where the model sees only sky. Measure something solid.")
        start = np.array([1 / np.median(near * depth), 0])
    else:
        spreads = [np.ptp(np.percentile(values, [15, 85])) for values in (1 / depth, near)]
        if (
            spreads[0] * np.median(depth) < LEAST_SPREAD / 2
            or spreads[1] < LEAST_SPREAD / 10 * np.ptp(nearness) + 1e-12
        ):
            raise DepthcliError("This map has an unknown shift, so it needs measurements at two different depths.")
        start = np.array([spreads[0] / spreads[1], np.median(1 / depth - near * spreads[0] / spreads[1])])

    terms, line = np.stack([near * depth, depth], axis=1), start
    prior = np.diag([0, SHIFT_PRIOR * np.median(depth) ** 2 if shift_is_known else 0])
    for _ in range(ROUNDS):
        weighted = terms.T / (1 + ((terms @ line - 1) / USUAL_ERROR) ** 2)
        line = np.linalg.lstsq(weighted @ terms + prior, weighted.sum(1))[0]
    if line[0] < start[0] / STRETCH:  # the measurements contradict the order of the map
        if not shift_is_known and line[0] <= 0:
            raise DepthcliError("The measurements put near what the model sees as far. Are they X,Y from the top left?")
        line = start

    scaled = nearness * np.float32(line[0])
    floor = scaled / STRETCH if shift_is_known else np.float32(1 / (HORIZON * depth.max()))
    fitted: Array = np.maximum(scaled + np.float32(line[1]), floor)
    return fitted * (nearness > 0) if shift_is_known else fitted
