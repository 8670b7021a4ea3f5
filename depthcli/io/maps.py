"""Depth and disparity files: 16-bit PNG, TIFF, PGM, NPY, PFM and OpenEXR."""

import errno
import itertools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from depthcli.errors import DepthcliError
from depthcli.geometry.arrays import Array, by_rows, valid_sample, zero_invalid
from depthcli.io.files import reading
from depthcli.io.images import check_size, open_image
from depthcli.io.png import write_png

MAP_SUFFIXES = frozenset({".png", ".tif", ".tiff", ".pgm", ".npy", ".pfm", ".exr"})
PNG_MAX = 65535
BULK_SAMPLES, BULK_PERCENT = 5000, 95
PAST_BULK, PAST_MEDIAN = 2, 100
"""A PNG's range reaches no further than these multiples of the bulk's end and of the median."""


def read_stored(path: Path, coarse: bool = False) -> Array:
    """A map's values as the file holds them, (H, W) of its own dtype. `coarse` lets 8-bit grey pass."""
    suffix = path.suffix.lower()
    with reading(path, "a depth or disparity map"):
        if suffix == ".npy":
            # Mapping the file checks its header against its length before anything is allocated.
            values = np.array(np.load(path, mmap_mode="r", allow_pickle=False))
        elif suffix == ".exr":
            values = _read_exr(path)
        else:
            with open_image(path, path, "a depth or disparity map") as image:
                values = np.asarray(image.convert("RGB") if image.mode == "P" else image)
    if coarse and values.ndim == 3 and values.shape[2] in (3, 4) and (values[..., 1:3] == values[..., :1]).all():
        values = values[..., 0]
    if values.ndim == 3 and 1 in (values.shape[0], values.shape[2]):
        values = values[..., 0] if values.shape[2] == 1 else values[0]
    if values.ndim == 3 or (values.dtype.itemsize == 1 and not coarse):
        found = "colour" if values.ndim == 3 else "8-bit"
        raise DepthcliError(
            f"{path}: this is {found}, like a preview, and holds no measurements. "
            "Depth is one channel of 16-bit integers or floats."
        )
    if values.ndim != 2 or values.size == 0 or values.dtype.kind not in "uif":
        raise DepthcliError(f"{path}: expected a 2-D map of numbers, not {values.shape} of {values.dtype}")
    return values


def read_map(path: Path, scale: float = 1) -> Array:
    """A map as float32 with zero for invalid. `scale` is stored units per metre, or per pixel."""
    stored = read_stored(path)
    values = np.divide(stored, np.float32(scale), dtype=np.float32)
    return values if stored.dtype.kind == "u" else zero_invalid(values)


def _read_exr(path: Path) -> Array:
    import OpenEXR

    low, high = OpenEXR.File(str(path), header_only=True).header()["dataWindow"]
    check_size(path, (int(high[0]) - int(low[0]) + 1, int(high[1]) - int(low[1]) + 1))
    channels = OpenEXR.File(str(path), separate_channels=True).channels()
    names = [name for name in channels if name.rpartition(".")[2] == "Z"] or [name for name in channels if name != "A"]
    first, *others = (np.asarray(channels[name].pixels, np.float32) for name in names)
    return (
        first if all(np.array_equal(first, other, equal_nan=True) for other in others) else np.dstack([first, *others])
    )


def write_exr(path: Path, values: Array) -> None:
    import OpenEXR

    header = {"compression": OpenEXR.ZIP_COMPRESSION, "type": OpenEXR.scanlineimage}
    try:
        OpenEXR.File(header, {"Y": np.ascontiguousarray(values, np.float32)}).write(str(path))
    except RuntimeError as error:
        raise OSError(errno.EIO, str(error)) from error


def write_npy(path: Path, values: Array) -> None:
    with path.open("wb") as file:  # numpy's own writing would lose the cause of an error
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": values.shape})
        file.write(np.ascontiguousarray(values, "<f4").data)


def write_pfm(path: Path, values: Array) -> None:
    Image.fromarray(values.astype(np.float32, copy=False)).save(path, "ppm")


def png_scale(usual: float, maps: Sequence[Array], whole: bool = False) -> float:
    """`usual`, or the finest round scale under it at which the bulk of the maps, or the whole, fits in 16 bits."""
    reach, sample = math.inf, valid_sample(maps, BULK_SAMPLES)
    if sample.size and not whole:
        median, bulk = np.percentile(sample, [50, BULK_PERCENT]).tolist()
        reach = min(PAST_BULK * bulk, PAST_MEDIAN * median)
    if reach * usual > PNG_MAX:
        reach = min(reach, max(float(values.max(where=values < math.inf, initial=0)) for values in maps))
    scale, divisors = float(usual), itertools.cycle((2, 2.5, 2))
    while reach * scale > PNG_MAX:
        scale /= next(divisors)
    return scale


def write_png16(path: Path, values: Array, scale: float) -> None:
    """What is invalid, infinite or too large for the scale is stored as zero."""

    def stored(rows: Array) -> Array:
        scaled = np.rint(rows * np.float32(scale))
        return np.where((rows > 0) & (scaled <= PNG_MAX), np.maximum(scaled, 1), 0).astype(np.uint16)

    write_png(path, by_rows(stored, values))
