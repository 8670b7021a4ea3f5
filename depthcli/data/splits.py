"""Gives a split to the frames that their dataset left without one."""

import zlib
from dataclasses import fields
from operator import attrgetter

from depthcli.data.frames import Frame

VAL_SHARE = 0.1
NAMES = [field.name for field in fields(Frame)]
SPLIT, VALUES = NAMES.index("split"), attrgetter(*NAMES)


def _in_split(frame: Frame, split: str) -> Frame:
    """dataclasses.replace would take a fifth of the time to index."""
    values = list(VALUES(frame))
    values[SPLIT] = split
    return type(frame)(*values)


def with_splits(frames: list[Frame]) -> list[Frame]:
    """Holds a tenth of the scenes out for validation; of a single scene, its last frames.

    The choice follows each scene's name, so a scene keeps its side when others are added.
    """
    loose = [frame for frame in frames if frame.split is None]
    draws = {frame.scene: zlib.crc32(frame.scene.encode(errors="replace")) / 2**32 for frame in loose}
    held_out: set[str] = set()
    if len(draws) > 1:
        ordered = sorted(draws, key=draws.__getitem__)
        scenes = {ordered[0], *(scene for scene in ordered[:-1] if draws[scene] < VAL_SHARE)}
        held_out = {frame.name for frame in loose if frame.scene in scenes}
    elif len(loose) > 1:
        held_out = {frame.name for frame in loose[-max(1, round(VAL_SHARE * len(loose))) :]}
    return [f if f.split else _in_split(f, "val" if f.name in held_out else "train") for f in frames]
