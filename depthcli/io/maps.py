"""Depth and disparity files: 16-bit PNG, TIFF, PGM, NPY and PFM."""

import re
from pathlib import Path

import numpy as np

from depthcli.errors import DepthcliError
from depthcli.geometry.arrays import Array, by_rows, is_known, zero_unknown
from depthcli.io.files import reading
from depthcli.io.images import check_size, open_image
from depthcli.io.png import write_png

MAP_SUFFIXES = frozenset({".png", ".tif", ".tiff", ".pgm", ".npy", ".pfm"})
PNG_MAX = 65535
PFM_HEADER = re.compile(rb"(P[fF])\s+(\d{1,9})\s+(\d{1,9})\s+(\S+)[ \t]*\r?\n")


def read_stored(path: Path) -> Array:
    """A map's values as the file holds them, (H, W) of its own dtype."""
    suffix = path.suffix.lower()
    with reading(path, "a depth or disparity map"):
        if suffix == ".npy":
            # Mapping the file checks its header against its length before anything is allocated.
            values = np.array(np.load(path, mmap_mode="r", allow_pickle=False))
        elif suffix == ".pfm":
            values = _read_pfm(path)
        else:
            with open_image(path, path, "a depth or disparity map") as image:
                values = np.asarray(image)
    if values.ndim == 3 and 1 in (values.shape[0], values.shape[2]):
        values = values[..., 0] if values.shape[2] == 1 else values[0]
    if values.ndim == 3 or values.dtype.itemsize == 1:
        found = "colour" if values.ndim == 3 else "8-bit"
        raise DepthcliError(
            f"{path}: this is {found}, like a preview, and holds no measurements. "
            "Depth is one channel of 16-bit integers or floats."
        )
    if values.ndim != 2 or values.size == 0 or values.dtype.kind not in "uif":
        raise DepthcliError(f"{path}: expected a 2-D map of numbers, not {values.shape} of {values.dtype}")
    return values


def read_map(path: Path, scale: float = 1) -> Array:
    """A map as float32 with zero for unknown. `scale` is stored units per metre, or per pixel."""
    stored = read_stored(path)
    values = np.divide(stored, np.float32(scale), dtype=np.float32)
    return values if stored.dtype.kind == "u" else zero_unknown(values)


def _read_pfm(path: Path) -> Array:
    data = path.read_bytes()
    header = PFM_HEADER.match(data)
    if not header:
        raise ValueError("it has no PFM header")
    width, height, channels = int(header[2]), int(header[3]), 3 if header[1] == b"PF" else 1
    check_size(path, (width, height))
    if len(data) - header.end() < 4 * width * height * channels:
        raise ValueError(f"it is cut short of the {width}×{height} values that its header promises")
    # Only the scale's sign counts: it gives the byte order.
    values = np.frombuffer(data, "<f4" if float(header[4]) < 0 else ">f4", width * height * channels, header.end())
    return values.reshape(height, width, channels)[::-1].astype(np.float32)


def write_pfm(path: Path, values: Array) -> None:
    height, width = values.shape
    with path.open("wb") as file:
        file.writelines([f"Pf\n{width} {height}\n-1\n".encode(), np.ascontiguousarray(values[::-1], "<f4").data])


def png_scale(largest: float, usual: float) -> float:
    """`usual`, or the finest round scale under it at which `largest` still fits in 16 bits."""
    scale, divisors = float(usual), (2, 2.5, 2)
    for step in range(200):
        if largest * scale <= PNG_MAX:
            break
        scale /= divisors[step % 3]
    return scale


def write_png16(path: Path, values: Array, scale: float) -> None:
    def stored(rows: Array) -> Array:
        # A known value never rounds to the zero that means "unknown".
        rounded: Array = np.rint(np.where(is_known(rows), (rows * np.float32(scale)).clip(1, PNG_MAX), 0))
        return rounded.astype(np.uint16)

    write_png(path, by_rows(stored, values))
