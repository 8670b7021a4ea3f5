"""Holds a video's depth still, with no look-ahead.

The last result is carried to the new frame by optical flow, and brought nearer or farther by the camera's motion. The
new prediction is then corrected towards it: much in its scale and broad shape, and in its detail only where the two
nearly agree. So an edge is always the new frame's own, and what moves leaves no trail.
"""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from depthcli.errors import DepthcliError
from depthcli.geometry.arrays import Array, size_of
from depthcli.geometry.camera import Camera
from depthcli.geometry.flow import contrast, dense_flow, flow_size, pixel_grid, sample, small_grey
from depthcli.geometry.morphology import morphological_gradient
from depthcli.geometry.motion import fit_motion, rays_of, reproject
from depthcli.inference.prediction import Prediction
from depthcli.kinds import Kind
from depthcli.plugin.losses import NEAREST_DEPTH

FLOW_PIXELS, POINTS = 192 * 144, 500
LEAST_FOLLOWED = 0.15
"""With a smaller share of the image carried over, there has been a cut."""
FARTHEST = 0.02
"""Nearness is floored at this share of its median."""


class Memory(NamedTuple):
    """The share of the past that is kept from one frame to the next."""

    scale: float
    shape: float
    tolerance: float
    """The difference in log depth past which a detail has changed, and is not noise."""


OF_A_NETWORK, OF_NO_SCALE = Memory(0.93, 0.88, 0.06), Memory(0.998, 0.88, 0.06)
OF_A_GUIDE, OF_A_PAIR = Memory(1, 0.97, 0.06), Memory(0, 0.6, 0.02)


class Carried(NamedTuple):
    nearness: Array
    trust: Array


class Stabiliser:
    def __init__(self, kind: Kind) -> None:
        self.kind = kind
        """The model's own."""
        self.grey: Array | None = None
        self.nearness = np.empty(0, np.float32)
        self.is_guided, self.length = False, 0
        """`length` counts the frames since the last cut."""

    def __call__(self, prediction: Prediction) -> Prediction:
        size = flow_size(prediction.camera.size, FLOW_PIXELS)
        grey, own = small_grey(prediction.image, size), prediction.nearness_at(size)
        carried = None if prediction.guidance else self._carry(grey, prediction.camera.resized(size))
        self.is_guided |= prediction.guidance is not None
        self.grey, self.length = grey, self.length + 1 if carried else 1
        if carried is None:
            return self._start(prediction, size)
        memory = self._memory()
        gain, offset = _match_range(own, carried, memory) if self._shift_varies(prediction) else (1.0, 0.0)
        own = own * gain + offset
        floor = _floor(own)
        own = np.maximum(own, floor)
        trusted = carried._replace(trust=carried.trust * (own > floor))
        # Early on, the past is only the mean of a few frames.
        young = 1 if self.is_guided else 1 - 1 / (self.length + 3)
        scale = memory.scale if memory is OF_NO_SCALE else min(memory.scale, young)
        correction = np.exp(_correction(own, trusted, memory._replace(scale=scale, shape=min(memory.shape, young))))
        self.nearness = own * correction
        nearness = prediction.nearness
        if self._shift_varies(prediction):
            nearness = np.maximum(nearness * gain + offset, 0)
        return self._with_nearness(prediction, nearness * cv2.resize(correction, prediction.camera.size))

    def _memory(self) -> Memory:
        if self.is_guided:
            return OF_A_GUIDE
        return OF_A_PAIR if self.kind == Kind.DISPARITY else OF_NO_SCALE if self.kind.unknowns else OF_A_NETWORK

    def _shift_varies(self, prediction: Prediction) -> bool:
        return self.kind == Kind.INVERSE or (self.is_guided and not prediction.shift_is_known)

    def _start(self, prediction: Prediction, size: tuple[int, int]) -> Prediction:
        if self.is_guided and not prediction.guidance:
            if prediction.depth is None:
                raise DepthcliError("a frame with no guide follows a cut, so nothing gives it metres")
            prediction = replace(prediction, values=prediction.depth, kind=Kind.DEPTH, baseline=None, doffs=0)
        own = prediction.nearness_at(size)
        self.nearness = np.maximum(own, _floor(own))
        return prediction

    def _with_nearness(self, prediction: Prediction, nearness: Array) -> Prediction:
        if self.kind.grows_nearer and not self.is_guided:
            least = NEAREST_DEPTH if self.kind == Kind.DISPARITY else 0
            return replace(prediction, values=np.maximum(nearness - np.float32(prediction.doffs), least))
        with np.errstate(divide="ignore"):
            prediction = replace(prediction, values=1 / nearness)
        in_metres = replace(prediction, kind=Kind.DEPTH, out_of_distribution=False, baseline=None, doffs=0)
        return in_metres if self.is_guided else prediction

    def _carry(self, grey: Array, camera: Camera) -> Carried | None:
        if self.grey is None or self.grey.shape != grey.shape:
            return None
        sources = dense_flow(grey, self.grey)
        x, y = sources[..., 0], sources[..., 1]
        nearness, before = sample(self.nearness, x, y, outside=np.nan), sample(self.grey, x, y)
        now, then = contrast(grey, 9), contrast(before, 9)
        # Correlation, which a plain wall passes too if its brightness is about the same.
        mismatch = cv2.blur((now - then) ** 2, (7, 7)) / (cv2.blur(now * now + then * then, (7, 7)) + 0.15)
        change = np.log((cv2.blur(grey, (5, 5)) + np.float32(20)) / (cv2.blur(before, (5, 5)) + np.float32(20)))
        mismatch += 4 * np.abs(change - np.median(change[::4, ::4]).clip(-0.25, 0.25))
        trust = (2 - mismatch / 0.35).clip(0, 1) * (nearness > 0)
        textured = cv2.blur(now * now, (7, 7)).clip(max=0.5) + 0.02
        if (trust * textured).sum() < LEAST_FOLLOWED * textured.sum():
            return None

        here, rays = pixel_grid(camera.size), rays_of(sources, camera)
        at = np.flatnonzero(trust * textured > np.mean(trust * textured) / 2)
        at = at[:: len(at) // POINTS + 1]
        points = rays.reshape(-1, 3)[at], nearness.ravel()[at], rays_of(here.reshape(-1, 2)[at], camera)
        motion, _ = fit_motion(*points, np.eye(4), 0.3 / camera.fx, rounds=5)
        column, row, moved = reproject(rays[..., 0], rays[..., 1], nearness, motion, camera)
        # What moves by itself is followed by the flow, but how much nearer it has come is not known.
        trust /= 1 + ((column - here[..., 0]) ** 2 + (row - here[..., 1]) ** 2) / 9
        return Carried(np.nan_to_num(moved, nan=1), np.nan_to_num(trust))


def _floor(nearness: Array) -> np.float32:
    return np.float32(FARTHEST * max(np.median(nearness[::4, ::4]), nearness.max() / 20) + 1e-12)


def _match_range(own: Array, carried: Carried, memory: Memory) -> tuple[float, float]:
    """Matching quantiles, unlike least squares, does not shrink the range frame by frame."""
    trust = carried.trust * (own > _floor(own)) * (carried.nearness > 1.01 * _floor(carried.nearness))
    kept = trust >= min(0.5, trust.max())
    (low, middle, high), (was_low, was, was_high) = (
        np.percentile(values[kept], [10, 50, 90]).tolist() for values in (own, carried.nearness)
    )
    gain = ((was_high - was_low) / (high - low)) ** memory.scale if high > low and was_high > was_low else 1.0
    return gain, memory.scale * (was - gain * middle)


def _correction(own: Array, carried: Carried, memory: Memory) -> Array:
    """In log nearness. It is smooth wherever the prediction has an edge."""
    logs, trust = np.log(own), carried.trust
    difference = np.log(carried.nearness) - logs
    trust = trust / (1 + (morphological_gradient(logs) / 0.1) ** 4)
    followed = difference[::2, ::2][trust[::2, ::2] > 0.3]
    level = np.float32(np.median(followed) if memory.scale and followed.size else 0)
    rest, shape = difference - level, np.zeros_like(own)
    for reach, tolerance in ((max(size_of(own)) // 3, 3), (max(size_of(own)) // 12, 1.5), (3, 1)):
        weights = trust / (1 + (rest / (tolerance * memory.tolerance)) ** 4)
        totals, counts = (cv2.blur(cv2.blur(v, (reach, reach)), (reach, reach)) for v in (weights * rest, weights))
        step = totals / (counts + 0.03)
        shape, rest = shape + step, rest - step
    return memory.scale * level + memory.shape * shape
