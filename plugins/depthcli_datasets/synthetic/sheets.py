"""A surface of a cluttered scene, laid out as a camera midway between the two would see it."""

from typing import NamedTuple

from depthcli import Array


class Reflection(NamedTuple):
    """What a glossy surface mirrors, which lies farther off than the surface does."""

    colours: Array
    strength: Array
    lag: float
    """The disparity that it lacks."""


class Sheet(NamedTuple):
    left: int
    top: int
    colours: Array
    opacity: Array
    disparity: Array
    unlabelled: Array | None = None
    reflection: Reflection | None = None
