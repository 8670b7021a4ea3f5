"""A sensor's depth, from a map's file, a portrait photo or an array."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pillow_heif

from depthcli.errors import DepthcliError
from depthcli.geometry.arrays import Array, zero_invalid
from depthcli.io.files import reading
from depthcli.io.maps import MAP_SUFFIXES, PNG_MAX, read_stored
from depthcli.io.sidecar import record_of

HEIF_SUFFIXES = frozenset({".heic", ".heif", ".hif"})
GUIDE_SUFFIXES = MAP_SUFFIXES | HEIF_SUFFIXES
MILLIMETRES, OUT_OF_RANGE = 1000, 65_000
"""Depth cameras write what they cannot reach as about the largest number."""
UNIFORM_INVERSE, UNIFORM_DISPARITY, UNIFORM_DEPTH = range(3)
"""HEIF's ways of spacing a map's levels."""
ONLY_RELATIVE = re.compile(rb'depthData:Accuracy(?:>|=")relative')


@dataclass(frozen=True)
class Guide:
    depth: Array
    """Zero where there is no reading."""
    scale: float
    """The stored units per metre that it was read with."""
    scale_is_assumed: bool = False
    is_metric: bool = True


def read_guide(source: Any, scale: float | None) -> Guide:
    """With no scale, integers are millimetres and floats are metres."""
    if not isinstance(source, str | Path):
        stored = np.asarray(source)
        stored = stored[..., 0] if stored.ndim == 3 and stored.shape[2] == 1 else stored
        if stored.ndim != 2 or not stored.size or stored.dtype.kind not in "uif":
            raise DepthcliError(f"A guide must be (H, W) numbers, not {stored.shape} of {stored.dtype}.")
    elif (path := Path(source)).suffix.lower() in HEIF_SUFFIXES:
        return _read_portrait(path)
    else:
        stored = read_stored(path)
        if path.name.endswith(".depth.png") and (own := record_of(path.with_name(path.name[:-10]), path.name)):
            scale = scale or own.get("depth_png_scale") or own.get("png_scale")
    units = scale or (1 if stored.dtype.kind == "f" else MILLIMETRES)
    depth = zero_invalid(np.divide(stored, np.float32(units), dtype=np.float32))
    if stored.dtype.kind != "f":
        depth[(stored <= PNG_MAX) & (stored >= (OUT_OF_RANGE if units == MILLIMETRES else PNG_MAX))] = 0
    return Guide(depth, units, scale is None)


def _read_portrait(path: Path) -> Guide:
    from scipy.ndimage import gaussian_filter  # slow to import

    with reading(path, "a portrait photo"):
        data = path.read_bytes()
        if not (maps := pillow_heif.open_heif(data).info.get("depth_images")):
            raise ValueError("it holds no depth map. Only portrait mode stores one, and sharing can strip it")
        levels, about = np.asarray(maps[0]), maps[0].info.get("metadata", {})
        spacing = about.get("representation_type")
        names = ("d_min", "d_max") if spacing == UNIFORM_DISPARITY else ("z_near", "z_far")
        if spacing not in (UNIFORM_INVERSE, UNIFORM_DISPARITY, UNIFORM_DEPTH) or not about.keys() >= set(names):
            raise ValueError("its depth map does not state its range")
    low, high = (about[name] for name in names)
    low, high = (1 / high, 1 / low) if spacing == UNIFORM_INVERSE else (low, high)
    steps = np.atleast_3d(levels)[..., 0].astype(np.float32)
    steps += (gaussian_filter(steps, 3) - steps).clip(-0.5, 0.5)  # 256 levels would terrace a wall
    values = low + (high - low) / np.iinfo(levels.dtype).max * steps
    with np.errstate(divide="ignore"):
        depth = zero_invalid(values if spacing == UNIFORM_DEPTH else 1 / values)
    return Guide(depth, 1, is_metric=not ONLY_RELATIVE.search(data))
