"""Matches two frames. Their depth and a rough motion warp one onto the other, and Lucas-Kanade does the rest.

After that warp little differs, so faint or blurred texture, and a wide turn, match where descriptors alone do not.
"""

from typing import NamedTuple

import cv2
import numpy as np
from scipy.ndimage import map_coordinates

from depthcli.geometry.arrays import Array, size_of
from depthcli.geometry.flow import dense_flow, flow_size
from depthcli.geometry.motion import as_pose, fit_motion, rays_of, reproject
from depthcli.geometry.resize import resize_points
from depthcli.guiding.readings import look_up
from depthcli.reconstruction.workspace import Observation

FEWEST_MATCHES, LEAST_SHARE = 16, 0.15
ROUND_TRIP, LARGEST_DIFFERENCE = 0.7, 26
"""Pixels, and the mean difference between two windows of texture."""
TRACKING = {"winSize": (16, 16), "criteria": (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.03)}
"""A window of whole vectors takes half the time of one a pixel smaller."""
FEATURES, LOWE_RATIO, FEWEST_FEATURES = 700, 0.85, 12
PNP_TRIES, PNP_PIXELS = 300, 8
FLOW_PIXELS, MARGIN = 160 * 120, 4


class Matches(NamedTuple):
    corners: Array
    """Indices of the first frame's."""
    found: Array
    """(N, 2), in the second."""
    motion: Array
    """From the first camera's axes to the second's, at the scale of the first one's depth."""
    share: float
    """Of the corners that should have been in view."""


class Features(NamedTuple):
    xy: Array
    descriptors: Array


def nearness_at(frame: Observation, xy: Array) -> Array:
    return look_up(frame.nearness, xy, frame.camera.size)


def _inside(xy: Array, frame: Observation) -> Array:
    return np.asarray(((xy > MARGIN) & (xy < np.subtract(frame.camera.size, MARGIN + 1))).all(1))


def where_seen(first: Observation, second: Observation, motion: Array) -> tuple[Array, Array]:
    """Where the first's corners would lie in the second, and which of them are in view."""
    x, y, _ = rays_of(first.corners, first.camera).T
    xy = np.stack(reproject(x, y, nearness_at(first, first.corners), motion, second.camera)[:2], axis=1)
    return xy, _inside(xy, second)


def match(first: Observation, second: Observation, motion: Array | None) -> Matches | None:
    if motion is None or len(corners := np.flatnonzero(where_seen(first, second, motion)[1])) < FEWEST_MATCHES:
        return None
    coarse = cv2.blur(cv2.pyrDown(first.nearness), (3, 3))
    x, y, _ = reproject(*first.camera.resized(size_of(coarse)).rays(), coarse, motion, second.camera)
    x, y = (cv2.resize(np.fmax(along, -1e3), first.camera.size) for along in (x, y))
    warped = cv2.remap(second.texture, x, y, cv2.INTER_LINEAR, None, cv2.BORDER_CONSTANT, (128,))

    starts = first.corners[corners]
    ends, tracked, differences = cv2.calcOpticalFlowPyrLK(first.texture, warped, starts, None, maxLevel=2, **TRACKING)  # type: ignore[call-overload]
    kept = (tracked[:, 0] > 0) & (differences[:, 0] < LARGEST_DIFFERENCE)
    if kept.sum() < FEWEST_MATCHES:
        return None
    starts, ends, candidates = starts[kept], ends[kept], corners[kept]
    back, *_ = cv2.calcOpticalFlowPyrLK(warped, first.texture, ends, None, maxLevel=2, **TRACKING)  # type: ignore[call-overload]
    found = np.column_stack([map_coordinates(along, ends.T[::-1], order=1) for along in (x, y)])
    kept = (np.hypot(*(back - starts).T) < ROUND_TRIP) & _inside(found, second) & _inside(ends, first)
    if kept.sum() < FEWEST_MATCHES:
        return None

    starts, found, candidates, focal = starts[kept], found[kept], candidates[kept], second.camera.fx
    nearness = nearness_at(first, starts)
    motion, errors = fit_motion(
        rays_of(starts, first.camera), nearness, rays_of(found, second.camera), motion, 1 / focal, 4
    )
    fits = errors < 3 / focal + 0.2 * nearness * np.linalg.norm(motion[:3, 3])
    share = float(fits.sum() / len(corners))
    return (
        Matches(candidates[fits], found[fits], motion, share)
        if fits.sum() >= FEWEST_MATCHES and share >= LEAST_SHARE
        else None
    )


def motion_by_flow(first: Observation, second: Observation) -> Array | None:
    """For frames that follow each other."""
    if first.camera.size != second.camera.size or len(first.corners) < FEWEST_MATCHES:
        return None
    size = flow_size(first.camera.size, FLOW_PIXELS)
    small = [cv2.resize(frame.texture, size, interpolation=cv2.INTER_AREA) for frame in (first, second)]
    ends = look_up(dense_flow(small[0], small[1]), first.corners, first.camera.size)
    rays, seen = rays_of(first.corners, first.camera), rays_of(ends, second.camera.resized(size))
    return fit_motion(rays, nearness_at(first, first.corners), seen, np.eye(4), 2 / second.camera.fx, 6)[0]


def find_features(frame: Observation) -> Features:
    """RootSIFT (Arandjelović and Zisserman, 2012), as bytes."""
    grey = cv2.cvtColor(frame.colours, cv2.COLOR_RGB2GRAY)
    points, descriptors = cv2.SIFT.create(FEATURES, contrastThreshold=0.008).detectAndCompute(grey, None)
    if not points:
        return Features(np.empty((0, 2), np.float32), np.empty((0, 128), np.uint8))
    xy = resize_points(np.array([point.pt for point in points]), size_of(grey), frame.camera.size)
    roots = 512 * np.sqrt(descriptors / (descriptors.sum(1, keepdims=True) + 1e-9))
    return Features(xy.astype(np.float32), roots.clip(0, 255).astype(np.uint8))


def motion_by_features(first: Observation, second: Observation, ours: Features, theirs: Features) -> Array | None:
    """For frames that are far apart: perspective-n-point on the first one's depth, by RANSAC."""
    if min(len(ours.xy), len(theirs.xy)) < FEWEST_FEATURES:
        return None
    a, b = (features.descriptors.astype(np.float32) for features in (ours, theirs))
    distances = (a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * a @ b.T
    rows, nearest, mutual = np.arange(len(a)), distances.argmin(1), distances.argmin(0)
    best, distances[rows, nearest] = distances[rows, nearest], np.inf
    nearness = nearness_at(first, ours.xy)
    kept = (best < LOWE_RATIO**2 * distances.min(1)) & (mutual[nearest] == rows) & (nearness > 0)
    if kept.sum() < FEWEST_FEATURES:
        return None
    points = rays_of(ours.xy[kept], first.camera) / nearness[kept, None]
    search = cv2.UsacParams()
    search.maxIterations, search.threshold = PNP_TRIES, PNP_PIXELS
    solved, _, turn, shift, inliers = cv2.solvePnPRansac(
        points, theirs.xy[nearest[kept]], second.camera.matrix, None, params=search
    )
    return as_pose(turn, shift) if solved and len(inliers) >= FEWEST_FEATURES and np.isfinite(shift).all() else None
