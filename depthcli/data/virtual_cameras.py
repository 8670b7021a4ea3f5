"""Draws the camera through which augmentation sees a frame again: at the same spot, but zoomed, turned or mirrored."""

import math
from dataclasses import dataclass, replace

import numpy as np

from depthcli.geometry.arrays import Array, Size
from depthcli.geometry.camera import Camera
from depthcli.plugin.recipe import Recipe

Random = np.random.Generator
UNZOOMED = 1.06
"""Even images that are not picked for zooming vary this much, so that borders are no cue."""


@dataclass(frozen=True)
class VirtualCamera:
    camera: Camera
    rotation: Array
    """The orthogonal matrix from the source's axes to its own."""
    homography: Array
    """From its image to the source's, both spanning -1 to 1."""

    @property
    def mirrors_rows(self) -> bool:
        return bool(self.homography[0, 0] < 0)


def _unit_matrix(camera: Camera) -> Array:
    """K for grid_sample's coordinates, in which the image spans -1 to 1 whatever its size."""
    width, height = camera.size
    to_unit = np.array([[2 / width, 0, 1 / width - 1], [0, 2 / height, 1 / height - 1], [0, 0, 1]])
    return to_unit @ camera.matrix


def _turn(axis: int, angle: float) -> Array:
    matrix, (a, b) = np.eye(3), [other for other in range(3) if other != axis]
    matrix[[a, b], [a, b]] = math.cos(angle)
    matrix[a, b], matrix[b, a] = -math.sin(angle), math.sin(angle)
    return matrix


def draw_turned(source: Camera, recipe: Recipe, keep_shape: bool, may_pan: bool, random: Random) -> VirtualCamera:
    """Where it may not pan and tilt, its principal point moves as far instead."""
    zoom = (recipe.zoom if random.random() < recipe.zoom_share else min(recipe.zoom, UNZOOMED)) ** random.random()
    view = source.resized(recipe.size)
    scales = np.divide(recipe.size, source.size)
    zoom_x, zoom_y = zoom * (scales.max() / scales if keep_shape else np.ones(2))
    fx, fy, middle_x, middle_y = view.fx * zoom_x, view.fy * zoom_y, (view.width - 1) / 2, (view.height - 1) / 2
    cx, cy = middle_x + (view.cx - middle_x) * zoom_x, middle_y + (view.cy - middle_y) * zoom_y

    # It moves by no more than zooming has left room for.
    across, down, roll = random.uniform(-1, 1), random.uniform(-1, 1), random.triangular(-1, 0, 1)
    rotation = _turn(2, math.radians(recipe.rotation) * roll)
    if may_pan:
        half_x, half_y = view.width / 2 / view.fx, view.height / 2 / view.fy
        yaw = (math.atan(half_x) - math.atan(half_x / zoom_x)) * across
        pitch = (math.atan(half_y) - math.atan(half_y / zoom_y)) * down
        rotation = rotation @ _turn(0, pitch) @ _turn(1, yaw)
    else:
        cx, cy = cx + across * (zoom_x - 1) * view.width / 2, cy + down * (zoom_y - 1) * view.height / 2
    if recipe.flip and random.random() < 0.5:
        rotation[0], cx = -rotation[0], view.width - 1 - cx
    camera = replace(view, fx=fx, fy=fy, cx=cx, cy=cy)
    return VirtualCamera(camera, rotation, _unit_matrix(source) @ rotation.T @ np.linalg.inv(_unit_matrix(camera)))


def draw_cropped(source: Camera, cached: Size, recipe: Recipe, may_mirror: bool, random: Random) -> VirtualCamera:
    """A crop at about the cached image's own scale, perhaps upside down. Rows stay rows."""
    stored = np.array(cached)
    zoom = recipe.zoom ** random.uniform(-1, 1) if random.random() < recipe.zoom_share else 1
    zoom = max(zoom, (recipe.size / stored).max())
    extent = recipe.size / stored / zoom
    corner = np.floor(random.random(2) * (stored * (1 - extent) + 1 - 1e-6))
    flips = recipe.flip & (random.random(2) < 0.5) & (may_mirror, True)
    homography = np.diag([*np.where(flips, -extent, extent), 1])
    homography[:2, 2] = 2 * corner / stored + extent - 1
    source = source.resized(cached)
    centre = (np.array([source.cx, source.cy]) - corner + 0.5) * zoom - 0.5
    centre = np.where(flips, np.subtract(recipe.size, 1) - centre, centre)
    camera = Camera(source.fx * zoom, source.fy * zoom, centre[0], centre[1], *recipe.size)
    return VirtualCamera(camera, np.diag([*np.where(flips, -1.0, 1.0), 1]), homography)
