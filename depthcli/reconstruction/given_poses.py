"""The unit of poses that another tool found, and whether they fit the frames at all."""

from collections.abc import Collection

import cv2
import numpy as np

from depthcli.errors import DepthcliError
from depthcli.geometry.arrays import Array
from depthcli.reconstruction.matching import find_features, match, motion_by_features, motion_by_flow
from depthcli.reconstruction.workspace import Workspace

SAMPLED, GAPS = 16, (1, 3, 9, 27, 81)
ENOUGH_PARALLAX = 0.08
"""A translation over the median depth."""
CLEAR_TURN, SHIFT_COSINE, TURN_COSINE = np.radians(4), 0.6, 0.9


def measure_unit(workspace: Workspace, poses: dict[int, Array], guided: Collection[int]) -> float:
    """Compares motions found from the frames themselves with the given ones, which are world to camera."""
    frames = list(poses)
    starts = [at for at, frame in enumerate(frames[:-1]) if frame in guided] or list(range(len(frames) - 1))
    found, given, weights = [], [], []
    for at in starts[:: 1 + len(starts) // SAMPLED]:
        first, best = workspace.observation(frames[at]), None
        features, nearness = find_features(first), float(np.median(first.nearness))
        for other in (frames[at + gap] for gap in GAPS if at + gap < len(frames)):
            second = workspace.observation(other)
            matches = match(first, second, motion_by_features(first, second, features, find_features(second)))
            if not (matches := matches or match(first, second, motion_by_flow(first, second))):
                break
            best = matches.motion, poses[other] @ np.linalg.inv(poses[frames[at]])
            if np.linalg.norm(matches.motion[:3, 3]) * nearness > ENOUGH_PARALLAX:
                break
        if best:
            found.append(best[0])
            given.append(best[1])
            weights.append(np.linalg.norm(best[0][:3, 3]) * nearness)
    if not found:
        raise DepthcliError("No two frames match, so depth cannot be brought to the poses' scale.")
    ours, theirs = np.array(found), np.array(given)
    turns = [np.array([cv2.Rodrigues(motion[:3, :3])[0][:, 0] for motion in motions]) for motions in (ours, theirs)]
    moved = (np.array(weights) > ENOUGH_PARALLAX / 2) & theirs[:, :3, 3].any(1)
    turned = np.linalg.norm(turns[0], axis=1) > CLEAR_TURN
    shifts_agree = _agreement(ours[moved, :3, 3], theirs[moved, :3, 3]) > SHIFT_COSINE
    if not (shifts_agree and _agreement(turns[0][turned], turns[1][turned]) > TURN_COSINE):
        raise DepthcliError(
            "The poses do not move as the frames do. A trajectory must be camera to world, with x right, y down and "
            "z forward, and be for these frames."
        )
    # A camera that only turns says nothing of the unit, and needs none.
    return (
        float(np.median(np.divide(*np.linalg.norm([ours[moved, :3, 3], theirs[moved, :3, 3]], axis=2))))
        if moved.any()
        else 1
    )


def _agreement(first: Array, second: Array) -> float:
    cosines = (first * second).sum(1) / (np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1) + 1e-12)
    return float(np.median(cosines)) if len(cosines) > 1 else 1
