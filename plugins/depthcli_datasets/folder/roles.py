"""The words by which people name each part of their data."""

import re
from dataclasses import dataclass
from pathlib import Path

ROLE_WORDS = {
    "image": ("image", "images", "img", "imgs", "rgb", "color", "colour", "picture", "pictures", "photo", "photos"),
    "left": ("left",),
    "right": ("right",),
    "depth": ("depth", "depths"),
    "disparity": ("disparity", "disparities", "disp"),
    "scene": ("scene", "room"),
    "split": ("split",),
}
ROLES = {word: role for role, words in ROLE_WORDS.items() for word in words}
FILLERS = re.compile(r"[\W_]*(file ?name|file|path|map|image)s?$")
SPLITS = {"train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}


def role_of(label: str) -> str | None:
    """For "RGB", "depth_maps", "Left image" and so on."""
    word = label.strip().lower()
    return ROLES.get(word) or ROLES.get(FILLERS.sub("", word))


def needed_roles(present: set[str], stereo: bool | None) -> tuple[str, ...] | None:
    """The picture's role, the target's, and the right picture's if there is one."""
    picture = "image" if "image" in present else "left"
    choices = {False: (picture, "depth"), True: ("left" if "left" in present else picture, "disparity", "right")}
    return next(
        (roles for kind, roles in choices.items() if stereo in (None, kind) and present.issuperset(roles)), None
    )


@dataclass(frozen=True, slots=True)
class Entry:
    image: Path
    target: Path
    right: Path | None
    scene: str
    split: str | None
    home: Path
    """The folder in which to look first for a camera."""
