"""Where a camera stands in a rendered room."""

import math

import numpy as np

from depthcli import Array
from depthcli_datasets.synthetic.rooms import Random, Room, turn

STEP = 0.035
"""Radians around the room for each frame of a walk."""


def _axes(yaw: float, pitch: float, roll: float) -> Array:
    forward = np.array([0, -math.sin(pitch), math.cos(pitch)])
    level_right, level_down = np.array([-1, 0, 0]), np.array([0, -math.cos(pitch), -math.sin(pitch)])
    across = math.cos(roll) * level_right + math.sin(roll) * level_down
    return turn(yaw) @ np.stack([across, np.cross(forward, across), forward], axis=1)


def standing(room: Room, random: Random) -> tuple[Array, Array]:
    """A position, and the camera's axes."""
    position = room.size * random.uniform((-0.22, 0, -0.22), (0.22, 0, 0.22)) + (0, random.uniform(1.15, 1.7), 0)
    # Looking past the middle of the room keeps the image from being one bare wall.
    yaw = math.atan2(-position[0], -position[2]) + random.uniform(-0.6, 0.6)
    return position, _axes(yaw, random.uniform(0.05, 0.35), random.normal(0, 0.02))


def walking(room: Room, step: int) -> tuple[Array, Array]:
    """Round and round the room, looking across it, on a path that never quite repeats."""
    angle = STEP * step
    reach = 0.24 + 0.03 * math.sin(1.3 * angle)
    position = room.size * reach * np.array([math.sin(angle), 0, math.cos(angle)]) + (
        0,
        1.5 + 0.1 * math.sin(2.7 * angle),
        0,
    )
    return position, _axes(
        angle + math.pi + 0.2 * math.sin(1.7 * angle), 0.33 + 0.08 * math.sin(3.1 * angle), 0.03 * math.sin(4.3 * angle)
    )
