"""Lays out and furnishes a room. Lengths are metres; y is up, and the floor is at zero."""

import colorsys
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from depthcli import Array

Vector = tuple[float, float, float]
Random = np.random.Generator


class Material(NamedTuple):
    """Two colours, mixed by noise and from cell to cell of a grid with dark joints."""

    first: Vector
    second: Vector
    grain: tuple[float, float] = (0.5, 0.5)
    cell: tuple[float, float] = (100, 100)
    cell_contrast: float = 0
    joint: float = 0
    glow: float = 0


class Solid(NamedTuple):
    centre: Array
    half: Array
    yaw: float
    material: Material
    round: bool = False


def turn(yaw: float) -> Array:
    """From a solid's own axes to the room's."""
    cos, sin = math.cos(yaw), math.sin(yaw)
    return np.array([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]], np.float32)


def _colour(random: Random, saturation: float, value: float, hue: float | None = None) -> Vector:
    shade = random.uniform(0.8, 1.1)
    return colorsys.hsv_to_rgb(
        random.random() if hue is None else hue, saturation * random.uniform(0.5, 1), value * shade
    )


def _shaded(colour: Vector, factor: float) -> Vector:
    return colour[0] * factor, colour[1] * factor, colour[2] * factor


def _wood(random: Random) -> Material:
    colour = _colour(random, 0.75, random.uniform(0.35, 0.75), random.uniform(0.05, 0.09))
    return Material(colour, _shaded(colour, 0.6), grain=(0.7, 0.04))


def _cloth(random: Random) -> Material:
    colour = _colour(random, 0.55, random.uniform(0.35, 0.8))
    return Material(colour, _shaded(colour, 0.75), grain=(0.05, 0.05))


def _paint(random: Random) -> Material:
    colour = _colour(random, 0.22, 0.85)
    return Material(colour, _shaded(colour, 0.93))


def _flooring(random: Random) -> Material:
    planks = _wood(random)._replace(cell=(1.3, 0.13), cell_contrast=0.6, joint=0.004)
    side = random.uniform(0.25, 0.5)
    tiles = _paint(random)._replace(cell=(side, side), cell_contrast=0.8, joint=0.008)
    return (planks, planks, tiles, _cloth(random))[random.integers(4)]


@dataclass
class Spot:
    """Where one piece of furniture stands: x runs along it, and z out from its back."""

    origin: Array
    yaw: float
    random: Random
    solids: list[Solid]

    def add(self, x: float, bottom: float, back: float, size: Vector, material: Material, round: bool = False) -> None:
        half = np.array(size, np.float32) / 2
        centre = self.origin + turn(self.yaw) @ np.array([x, bottom + half[1], back + half[2]])
        self.solids.append(Solid(centre.astype(np.float32), half, self.yaw, material, round))

    def legs(self, x: float, back: float, size: Vector, material: Material) -> None:
        for side in (-0.5, 0.5):
            for depth in (0, size[2] - 0.05):
                self.add(x + side * (size[0] - 0.05), 0, back + depth, (0.05, size[1], 0.05), material)

    def clutter(self, width: float, top: float, depth: float) -> None:
        for _ in range(self.random.integers(1, 4)):
            side, height = self.random.uniform(0.1, 0.22), self.random.uniform(0.1, 0.32)
            x, back = self.random.uniform(-0.4, 0.4) * width, self.random.uniform(0, depth - side)
            self.add(x, top, back, (side, height, side), _cloth(self.random), self.random.random() < 0.5)


def _sofa(spot: Spot, width: float) -> None:
    cloth = _cloth(spot.random)
    spot.add(0, 0.06, 0.05, (width, 0.22, 0.85), cloth)
    spot.add(0, 0.28, 0.05, (width, 0.58, 0.2), cloth)
    for side in (-1, 1):
        spot.add(side * (width / 2 - 0.085), 0.28, 0.06, (0.18, 0.34, 0.85), cloth)
        spot.add(side * (width / 4 - 0.085), 0.28, 0.25, (width / 2 - 0.2, 0.16, 0.68), cloth)
        spot.add(side * (width / 2 - 0.42), 0.42, 0.22, (0.44, 0.4, 0.2), _cloth(spot.random), round=True)
    _painting(spot, width * 0.7)


def _shelves(spot: Spot, width: float) -> None:
    wood, width, levels = _wood(spot.random), min(width, 1.2), int(spot.random.integers(3, 6))
    for side in (-0.5, 0.5):
        spot.add(side * width, 0, 0, (0.03, 0.38 * levels + 0.08, 0.32), wood)
    for level in range(levels + 1):
        spot.add(0, 0.05 + 0.38 * level, 0, (width, 0.03, 0.31), wood)
        books = Material(_colour(spot.random, 0.8, 0.5), _colour(spot.random, 0.4, 0.9), (1, 1), (0.04, 100), 1, 0.003)
        filled = width * spot.random.uniform(0.4, 0.95)
        if level < levels:
            spot.add(
                (filled - width) / 2, 0.08 + 0.38 * level, 0.02, (filled, spot.random.uniform(0.2, 0.3), 0.22), books
            )


def _cabinet(spot: Spot, width: float) -> None:
    height = spot.random.uniform(0.6, 1.1)
    spot.add(0, 0.08, 0, (width, height - 0.08, 0.45), _wood(spot.random)._replace(cell=(width / 2, 0.26), joint=0.008))
    spot.legs(0, 0.02, (width - 0.05, 0.08, 0.4), _wood(spot.random))
    spot.clutter(width, height, 0.45)
    _painting(spot, width * 0.6)


def _bed(spot: Spot, width: float) -> None:
    spot.add(0, 0, 0, (width, 1.0, 0.06), _wood(spot.random))
    spot.add(0, 0.1, 0.06, (width, 0.42, 1.9), _cloth(spot.random)._replace(cell=(0.2, 0.2), cell_contrast=0.7))
    for side in (-0.25, 0.25):
        spot.add(side * width, 0.47, 0.1, (0.45 * width, 0.2, 0.42), _paint(spot.random), round=True)


def _table(spot: Spot, width: float) -> None:
    wood, width = _wood(spot.random), min(width, 1.4)
    spot.add(0, 0.71, 0.05, (width, 0.04, 0.75), wood)
    spot.legs(0, 0.08, (width - 0.06, 0.71, 0.69), wood)
    spot.clutter(width, 0.75, 0.75)
    x = spot.random.uniform(-0.2, 0.2) * width
    spot.add(x, 0.43, 0.7, (0.44, 0.05, 0.44), _cloth(spot.random))
    spot.add(x, 0.48, 1.1, (0.42, 0.44, 0.04), wood)
    spot.legs(x, 0.71, (0.42, 0.43, 0.42), wood)


def _painting(spot: Spot, width: float) -> None:
    height = spot.random.uniform(0.4, 0.7)
    spot.add(0, 1.35, 0, (width, height, 0.025), _wood(spot.random))
    painting = Material(_colour(spot.random, 0.9, 0.4), _colour(spot.random, 0.9, 0.9), grain=(0.25, 0.15))
    spot.add(0, 1.39, 0, (width - 0.08, height - 0.08, 0.03), painting)


def _door(spot: Spot, width: float) -> None:
    spot.add(0, 0, 0, (0.98, 2.08, 0.02), _paint(spot.random))
    spot.add(0, 0, 0, (0.82, 2.0, 0.035), _wood(spot.random)._replace(grain=(0.04, 0.7)))
    spot.add(0.33, 1.0, 0.035, (0.06, 0.06, 0.06), _paint(spot.random), round=True)


def _window(spot: Spot, width: float) -> None:
    width = min(width, 1.5) - 0.3
    spot.add(0, 0.9, 0, (width + 0.12, 1.22, 0.03), _paint(spot.random))
    spot.add(
        0, 0.96, 0, (width, 1.1, 0.035), Material((0.8, 0.9, 1), (1, 1, 1), cell=(width / 2, 0.55), joint=0.03, glow=1)
    )
    curtain = _cloth(spot.random)._replace(grain=(0.05, 5))
    for side in (-0.5, 0.5):
        spot.add(side * (width + 0.15), 0.3, 0.04, (0.28, 1.95, 0.06), curtain)


FURNITURE: tuple[Callable[[Spot, float], None], ...] = (_sofa, _shelves, _cabinet, _table, _door, _window, _bed)


@dataclass
class Room:
    size: Array
    light: Array
    solids: list[Solid] = field(default_factory=list)


def furnish(random: Random) -> Room:
    width, height, depth = random.uniform(3.8, 7), random.uniform(2.4, 3), random.uniform(3.8, 7)
    light = np.array([random.uniform(-0.2, 0.2) * width, height - 0.45, random.uniform(-0.2, 0.2) * depth], np.float32)
    room = Room(np.array([width, height, depth]), light)
    middle = Spot(np.zeros(3), 0, random, room.solids)
    middle.add(0, -0.1, -depth / 2, (width, 0.1, depth), _flooring(random))
    middle.add(0, height, -depth / 2, (width, 0.1, depth), Material((0.92, 0.92, 0.9), (0.88, 0.88, 0.86), glow=0.3))
    rug = _cloth(random)._replace(cell=(0.3, 0.3), cell_contrast=0.5)
    middle.add(0, 0, -depth / 5, (width / 2.5, 0.012, depth / 2.5), rug)

    paint, skirting = _paint(random), _paint(random)
    for wall in range(4):
        yaw = wall * math.pi / 2
        length, distance = (depth, width / 2) if wall % 2 else (width, depth / 2)
        spot = Spot(turn(yaw) @ np.array([0, 0, -distance]), yaw, random, room.solids)
        spot.add(0, -0.1, -0.1, (length + 0.2, height + 0.2, 0.1), paint)
        spot.add(0, 0, 0, (length, 0.1, 0.015), skirting)
        start = -length / 2 + random.uniform(0.1, 0.4)
        while (room_left := length / 2 - 0.9 - start) > 1.1:  # the corner is left to the next wall
            taken = min(room_left, random.uniform(1.2, 2))
            origin = turn(yaw) @ np.array([start + taken / 2, 0, -distance])
            pieces = FURNITURE[: -1 if wall else None]  # one wall has room for a bed
            pieces[random.integers(len(pieces))](Spot(origin, yaw, random, room.solids), taken)
            start += taken + random.uniform(0.05, 0.4)
    return room
