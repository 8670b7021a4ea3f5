"""Casts rays into a room, for its image and its exact depth and normals."""

import itertools
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter, uniform_filter

from depthcli import Array, Camera
from depthcli_datasets.synthetic.rooms import Material, Room, Solid, turn

CORNERS = np.array(list(itertools.product((-1, 1), repeat=3)), np.float32)
NOISE_SIDE, NOISE_FEATURE = 512, 16
SHADOW_STEP = 4


class Pose(NamedTuple):
    position: Array
    axes: Array
    """Columns: the camera's right, down and forward, in the room's axes."""


class Rendering(NamedTuple):
    image: Array
    depth: Array
    normals: Array


@cache
def _noise() -> Array:
    white = np.random.default_rng(0).standard_normal((NOISE_SIDE, NOISE_SIDE))
    octaves = [gaussian_filter(white, NOISE_FEATURE / 2**octave, mode="wrap") for octave in (1, 2, 3)]
    noise = np.sum([octave / octave.std() / 1.5**index for index, octave in enumerate(octaves)], axis=0)
    return (0.5 + noise / 5).clip(0, 1).astype(np.float32)


def _distances(solid: Solid, origins: Array, directions: Array) -> Array:
    """How many direction lengths away each ray meets the solid; infinite if it does not. Vectors are (3, …)."""
    to_unit = turn(solid.yaw).T / solid.half[:, None]
    origins = np.einsum("ij,j...->i...", to_unit, origins - solid.centre[:, None, None])
    directions = np.einsum("ij,j...->i...", to_unit, directions)
    with np.errstate(divide="ignore", invalid="ignore"):
        if solid.round:
            a, b = np.square(directions).sum(0), (directions * origins).sum(0)
            entry = (-b - np.sqrt(b * b - a * (np.square(origins).sum(0) - 1))) / a
            return np.where(entry > 0, entry, np.inf)
        inverse = 1 / np.where(directions == 0, np.float32(1e-12), directions)  # infinities would make NaN below
        middle, reach = -origins * inverse, np.abs(inverse)
        entry = (middle - reach).max(0)
        return np.where((entry > 0) & (entry <= (middle + reach).min(0)), entry, np.inf)


def _footprint(solid: Solid, pose: Pose, camera: Camera) -> tuple[slice, slice] | None:
    """The rows and columns that can show the solid."""
    x, y, z = (((CORNERS * solid.half) @ turn(solid.yaw).T + solid.centre - pose.position) @ pose.axes).T
    u, v = camera.fx * x + camera.cx * z, camera.fy * y + camera.cy * z
    if any((side <= 0).all() for side in (z, u + z, camera.width * z - u, v + z, camera.height * z - v)):
        return None
    if z.min() <= 1e-3:
        return slice(None), slice(None)
    rows, columns = (slice(max(0, int(at.min())), max(0, int(at.max()) + 2)) for at in (v / z, u / z))
    return rows, columns


def _albedo(room: Room, which: Array, local: Array, face: Array, footprint: Array) -> tuple[Array, Array]:
    table = np.array([np.hstack(solid.material) for solid in room.solids], np.float32).T
    columns = np.split(table[:, which], np.cumsum([np.size(value) for value in room.solids[0].material])[:-1])
    material = Material(*columns)  # type: ignore[arg-type]
    grain, cell = np.asarray(material.grain), np.asarray(material.cell)
    uv = np.stack([np.where(face == 0, local[2], local[0]), np.where(face == 1, local[2], local[1])])

    row = np.floor(uv[1] / cell[1])
    uv[0] += (cell[0] > 5 * cell[1]) * row * 0.37  # planks are staggered
    index = np.floor(uv / cell).astype(np.intp)
    at = ((uv / grain * NOISE_FEATURE).astype(np.intp) + 97 * index + 31 * which) % NOISE_SIDE
    # Detail finer than a pixel fades, as it does through a lens.
    mix = 0.5 + (_noise()[at[1], at[0]] - 0.5) * np.minimum(1, grain.min(0) / (4 * footprint))
    by_cell = (index[0] * 7919 + index[1] * 104729 + which) ** 2 % 101 / np.float32(100)
    mix += np.asarray(material.cell_contrast)[0] * (by_cell - mix)
    joint = np.asarray(material.joint)[0]
    from_joint = (np.abs(uv / cell - np.rint(uv / cell)) * cell).min(0)
    darkness = ((joint + footprint) / 2 - from_joint).clip(0, np.minimum(joint, footprint)) / footprint
    first, second = np.asarray(material.first), np.asarray(material.second)
    return (first + (second - first) * mix) * (1 - 0.6 * darkness), np.asarray(material.glow)[0]


def _lit_share(room: Room, points: Array, normals: Array) -> Array:
    """Shadows, traced coarsely and blurred, as from a broad lamp."""
    coarse = (points + 0.02 * normals)[:, ::SHADOW_STEP, ::SHADOW_STEP]
    lamp = room.light[:, None, None]
    lit = np.ones(coarse.shape[1:], bool)
    for solid in room.solids:
        if solid.half.max() < 1.5 and np.median(solid.half) > 0.04:
            lit &= _distances(solid, lamp, coarse - lamp) > 1
    enlarged = lit.repeat(SHADOW_STEP, 0).repeat(SHADOW_STEP, 1)[: points.shape[1], : points.shape[2]]
    blurred: Array = uniform_filter(uniform_filter(enlarged.astype(np.float32), 7), 7)
    return blurred


def render(room: Room, pose: Pose, camera: Camera, random: np.random.Generator) -> Rendering:
    x, y = np.broadcast_arrays(*camera.rays())
    rays = np.einsum("ij,jhw->ihw", pose.axes, np.stack([x, y, np.ones_like(x)]))
    origin = pose.position[:, None, None]
    depth, which = np.full(x.shape, np.inf, np.float32), np.zeros(x.shape, np.intp)
    for index, solid in enumerate(room.solids):
        if window := _footprint(solid, pose, camera):
            distances = _distances(solid, origin, rays[:, window[0], window[1]])
            which[window][distances < depth[window]] = index
            np.minimum(depth[window], distances, out=depth[window])

    points = origin + rays * depth
    shapes = np.array([[*s.centre, *s.half, np.cos(s.yaw), np.sin(s.yaw), s.round] for s in room.solids], np.float32).T[
        :, which
    ]
    offset, half, (cos, sin, is_round) = points - shapes[:3], shapes[3:6], shapes[6:]
    local = np.stack([cos * offset[0] - sin * offset[2], offset[1], sin * offset[0] + cos * offset[2]])
    face = (np.abs(local) - half).argmax(0)
    outward = np.where(is_round > 0, local / half**2, np.sign(local) * (face == np.arange(3)[:, None, None]))
    outward /= np.sqrt(np.square(outward).sum(0))
    outward = np.stack([cos * outward[0] + sin * outward[2], outward[1], cos * outward[2] - sin * outward[0]])

    slant = np.maximum(np.abs((outward * rays).sum(0)), 0.2)
    albedo, glow = _albedo(room, which, local + half, face, depth / camera.fx / slant)
    to_lamp = room.light[:, None, None] - points
    distance = np.sqrt(np.square(to_lamp).sum(0))
    direct = np.maximum((to_lamp * outward).sum(0), 0) / distance / (1 + 0.06 * distance**2)
    ambient = 0.42 + 0.08 * outward[1] + 0.1 * np.minimum(points[1], 1)
    brightness = np.maximum(ambient + 0.8 * direct * _lit_share(room, points, outward) + 0.5 * glow, glow)
    colours = 255 * albedo * brightness + 1.5 * random.standard_normal(albedo.shape, np.float32)
    image = np.ascontiguousarray(np.moveaxis(colours.clip(0, 255).astype(np.uint8), 0, -1))
    return Rendering(image, depth, np.einsum("ij,ihw->hwj", -pose.axes, outward))
