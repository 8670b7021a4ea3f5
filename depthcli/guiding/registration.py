"""Tells a guide that does not lie on its image, by finding a way of moving it that fits far better."""

import itertools
import logging

import numpy as np
from scipy.spatial import KDTree

from depthcli.errors import DepthcliError
from depthcli.geometry.arrays import Array
from depthcli.geometry.resize import resize_nearest
from depthcli.guiding.readings import Readings, grid_size, look_up

FEWEST, MOST = 80, 600
FLAT = 0.04
"""With less spread than this in log depth, about a plane, readings show nothing either way."""
FAR_BETTER, GOOD_FIT, POOR_FIT = 0.6, 0.35, 0.93
"""Shares of that spread, as a variance, which the prediction leaves unexplained; the first is a ratio of two."""
NEIGHBOURS, CLEAR_STEP, MENDED_PER_SPOILT = 4, 0.04, 1.5
NO_AGREEMENT, LITTLE_AGREEMENT = 0.18, 0.3
OFFSETS = (0, -0.06, 0.06, -0.12, 0.12, -0.2, 0.2)
MOVES = {
    (-1, 1, 0, 0): "it is mirrored left to right",
    (1, -1, 0, 0): "it is upside down",
    (-1, -1, 0, 0): "it is turned by 180°",
    **{
        (zoom, zoom, x, y): "it is shifted" if zoom == 1 else f"it has a {'wider' if zoom > 1 else 'narrower'} view"
        for zoom, x, y in itertools.product((1, 0.75, 1.25, 1.5), OFFSETS, OFFSETS)
        if (zoom, x, y) != (1, 0, 0) and (not (x and y) or (zoom == 1 and max(abs(x), abs(y)) < 0.15))
    },
}
"""A gain and an offset along each axis, with the image spanning one unit."""
ADVICE = "Register it to the colour camera, as `rs.align` does for a RealSense."


def _between_neighbours(xy: Array, *values: Array) -> list[Array]:
    """The steps from each reading to its nearest few: first in position, then in each of the values."""
    neighbours = KDTree(xy).query(xy, NEIGHBOURS + 1)[1][:, 1:]
    return [(each[neighbours] - each[:, None]).reshape(-1, *each.shape[1:]) for each in (xy, *values)]


def _local_agreement(offsets: Array, measured: Array, predicted: Array) -> float:
    """The correlation of steps between neighbouring readings.

    A mirror or a window misleads the model, and can outweigh all else in the whole map's correlation. Here it cannot.
    """
    ramps, steps = np.linalg.qr(offsets)[0], np.tanh(np.stack([measured, predicted]) / CLEAR_STEP)
    steps -= steps @ ramps @ ramps.T
    return float(_correlations(steps[1:], steps[0])[0])


def _mends_steps(measured: Array, predicted: Array, moved: Array) -> bool:
    """A move that fits by chance spoils about as many steps as it mends."""
    gains = np.abs(predicted - measured) - np.abs(moved - measured)
    return bool((gains > CLEAR_STEP).sum() > MENDED_PER_SPOILT * (gains < -CLEAR_STEP).sum())


def _correlations(rows: Array, values: Array) -> Array:
    found: Array = rows @ values / (np.linalg.norm(rows, axis=1) * np.linalg.norm(values) + 1e-9)
    return found


def check_registration(nearness: Array, readings: Readings) -> None:
    readings = readings.sample(MOST)
    if len(readings := readings[readings.look_up(nearness) > 0]) < FEWEST:  # a wall may have been taken for sky
        return
    size = np.array(readings.size, np.float32)
    coarse = resize_nearest(nearness, grid_size(readings.size, 160 * 120))
    predicted = -np.log(np.maximum(coarse, 0.1 * np.median(coarse) + 0.01 * coarse.max() + 1e-12))
    moves, places = np.array([(1, 1, 0, 0), *MOVES], np.float32)[:, None], (readings.xy + 0.5) / size - 0.5
    moved = places * moves[..., :2] + moves[..., 2:]
    found = look_up(predicted, (moved + 0.5) * size - 0.5, readings.size)

    # Nearly every image has a floor that recedes upwards, so a ramp is no evidence.
    ramps = np.linalg.qr(np.column_stack([places, np.ones(len(places), np.float32)]))[0]
    measured = readings.log_depth.clip(*np.percentile(readings.log_depth, [2, 98]))
    measured, shapes = (values - values @ ramps @ ramps.T for values in (measured, found))
    if min(measured.std(), shapes[0].std()) < FLAT:
        return
    correlations = _correlations(shapes, measured)
    unexplained, best = 1 - correlations.clip(min=0) ** 2, 1 + int(correlations[1:].argmax())
    if unexplained[0] <= GOOD_FIT:
        return
    offsets, real, *steps = _between_neighbours(places * size, readings.log_depth, found[0], found[best])
    agreement, once_moved = (_local_agreement(offsets, real, each) for each in steps)
    fits_moved = unexplained[best] < FAR_BETTER * unexplained[0] and once_moved > agreement
    if correlations[0] < -0.6 and agreement < 0:
        raise DepthcliError("its values grow towards the camera, as disparity does. A guide must be depth.")
    if fits_moved and _mends_steps(real, *steps):
        raise DepthcliError(f"it is not registered to the image: {list(MOVES.values())[best - 1]}. {ADVICE}")
    if unexplained[0] > POOR_FIT and agreement < NO_AGREEMENT and shapes[0].std() > 2 * FLAT:
        raise DepthcliError(f"it does not show what the image shows. Is it another frame's? If not: {ADVICE}")
    if agreement < LITTLE_AGREEMENT or fits_moved:
        logging.getLogger("depthcli").warning("The guide fits the model poorly. Is it registered to this image?")
