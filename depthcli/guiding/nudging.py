"""Moves a prediction by a few pixels, to where the readings have its edges."""

import math

import cv2
import numpy as np
from scipy.spatial import KDTree

from depthcli.geometry.arrays import Array, size_of
from depthcli.guiding.readings import Readings, centres, grid_size, look_up

FEWEST, MOST, NEIGHBOURS = 100, 2000, 6
STEP = 1 / 260
"""A share of the image's side."""
SHIFTS = np.mgrid[-3:4, -3:4].reshape(2, -1).T.astype(np.float32)
CELLS, WINDOW, WHOLE = 12 * 9, 0.12, 0.06
"""The field of shifts, the share of the image's side that each listens to, and the weight of all the rest."""
TEMPERATURE, PRIOR = 0.045, 0.1


def nudged(log_depth: Array, readings: Readings) -> Array:
    """By a soft argmin, over shifts, of how much the errors of neighbouring readings differ."""
    if len(readings) < FEWEST:
        return log_depth
    readings, size = readings.sample(MOST), readings.size
    side = math.sqrt(math.prod(size))
    at = KDTree(readings.xy).query(readings.xy, NEIGHBOURS + 1)[1][:, 1:].T
    errors = readings.log_depth[:, None] - look_up(log_depth, readings.xy[:, None] + SHIFTS * (STEP * side), size)
    differences = np.abs(errors - errors[at]).clip(max=0.7)
    costs = (differences * np.sqrt(differences)).mean(0)

    grid = grid_size(size, CELLS)
    x, y = (centres(np.arange(math.prod(grid)), grid, size).T[..., None] - readings.xy.T[:, None]) / (WINDOW * side)
    pooled = (np.exp(-(x * x + y * y) / 2) + WHOLE) @ costs + 1e-6
    odds = np.exp((1 - pooled / pooled.min(1, keepdims=True)) / TEMPERATURE - PRIOR * np.square(SHIFTS).sum(1))
    width, height = size_of(log_depth)
    shifts = (odds @ SHIFTS / odds.sum(1, keepdims=True) * (STEP * side * width / size[0])).astype(np.float32)
    across, down = (cv2.resize(along.reshape(grid[::-1]), (width, height)) for along in shifts.T)
    across += np.arange(width, dtype=np.float32)
    down += np.arange(height, dtype=np.float32)[:, None]
    return cv2.remap(log_depth, across, down, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
