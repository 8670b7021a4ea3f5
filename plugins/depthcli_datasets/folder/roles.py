"""The words by which people name each part of their data."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

ROLE_WORDS = {
    "image": ("image", "images", "img", "imgs", "rgb", "color", "colour", "picture", "pictures", "photo", "photos"),
    "left": ("left",),
    "right": ("right",),
    "depth": ("depth", "depths"),
    "relative": ("relative", "relative_depth"),
    "inverse": ("inverse", "inverse_depth"),
    "disparity": ("disparity", "disparities", "disp"),
    "sky": ("sky",),
    "foreground": ("foreground",),
    "classes": ("classes", "regions", "segmentation"),
    "scene": ("scene", "room"),
    "split": ("split",),
}
ROLES = {word: role for role, words in ROLE_WORDS.items() for word in words}
MAPS, MASKS = ("depth", "relative", "inverse", "disparity"), ("sky", "foreground", "classes")
FILLERS = re.compile(r"[\W_]*(file ?name|file|path|map|image|mask)s?$")
SPLITS = {"train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}


def role_of(label: str) -> str | None:
    """For "RGB", "depth_maps", "Left image" and so on."""
    word = re.sub(r"[-\s]+", "_", label.strip().lower())
    return ROLES.get(word) or ROLES.get(FILLERS.sub("", word)) or ROLES.get(FILLERS.sub("", label.strip().lower()))


@dataclass(frozen=True)
class Roles:
    """The parts that a folder or a list has, and that the task can use."""

    needed: tuple[str, ...]
    """The image's role, a label's, and the right image's if there is one."""
    optional: tuple[str, ...]

    @classmethod
    def among(cls, present: Collection[str], task: str | None) -> "Roles | None":
        image, left = (first if first in present else other for first, other in (("image", "left"), ("left", "image")))
        masks = tuple(role for role in MASKS if role in present)
        single = [(image, label) for label in (*MAPS[:-1], *masks)]
        pair = [(left, "disparity", "right")]
        choices = pair if task == "stereo" else [*single[:3], *pair, *single[3:]]
        needed = next((roles for roles in choices if all(role in present for role in roles)), None)
        return None if needed is None else cls(needed, tuple(role for role in masks if role not in needed))


class Entry(NamedTuple):
    image: Path
    files: Mapping[str, Path]
    """The others, by role."""
    scene: str
    split: str | None
    home: Path
    """The folder in which to look first for a camera."""
    settings: Mapping[str, Any] | None = None
    """Its own scale and camera, where a file beside it gives them."""

    @property
    def map_role(self) -> str | None:
        return next(filter(self.files.__contains__, MAPS), None)
