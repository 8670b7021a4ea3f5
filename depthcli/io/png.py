"""Writes PNG files.

Pillow tries every row filter on every row. Maps are smooth, so the difference from the row above does as well, and
ISA-L deflates that in a fifth of zlib's time. Dense maps come out smaller than at Pillow's fastest level, and sparse
LiDAR maps two thirds larger.
"""

import struct
from pathlib import Path

import numpy as np
from isal import isal_zlib

from depthcli.geometry.arrays import Array

SIGNATURE = b"\x89PNG\r\n\x1a\n"
GREY, RGB, FILTER_UP = 0, 2, 2
BYTES_AT_ONCE = 2**19
LEVEL = 0
"""Levels 1 and 2 hash an address, so the same pixels would now and then give other bytes."""


def _chunk(name: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", isal_zlib.crc32(name + data))


def write_png(path: Path, pixels: Array) -> None:
    """From (H, W) or (H, W, 3) of uint8 or uint16."""
    (height, width), row_bytes = pixels.shape[:2], pixels[0].nbytes
    header = struct.pack(">2I2B3x", width, height, 8 * pixels.itemsize, GREY if pixels.ndim == 2 else RGB)
    packer, above = isal_zlib.compressobj(LEVEL), np.zeros(row_bytes, np.uint8)
    step = max(1, BYTES_AT_ONCE // row_bytes)
    with path.open("wb") as file:
        file.write(SIGNATURE + _chunk(b"IHDR", header))
        for top in range(0, height, step):
            band = np.ascontiguousarray(pixels[top : top + step], pixels.dtype.newbyteorder(">"))
            rows = band.view(np.uint8).reshape(-1, row_bytes)
            filtered = np.full((len(rows), 1 + row_bytes), FILTER_UP, np.uint8)
            np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
            filtered[0, 1:], above = rows[0] - above, rows[-1]
            if packed := packer.compress(filtered.data):
                file.write(_chunk(b"IDAT", packed))
        file.write(_chunk(b"IDAT", packer.flush()) + _chunk(b"IEND", b""))
