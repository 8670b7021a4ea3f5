"""ScanNet's .sens recordings (version 4), read a frame at a time."""

import os
import struct
import zlib
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from depthcli import Array, Camera, DepthcliError, read_image, reading
from depthcli_datasets.poses import checked_pose

PREFIX = struct.Struct("<IQ")
HEADER = struct.Struct("<128x16f64x2i4IfQ")
"""The depth camera's matrix, two compressions, two sizes, the depth's units, and the frame count."""
FRAME = struct.Struct("<64s16x2Q")
"""The pose, and the byte counts of colour and depth."""
LONGEST_SIDE = 8192
RAW, ZLIB = 0, 1


class Recording:
    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path, "a .sens recording"), path.open("rb", buffering=0) as file:
            self.length = os.fstat(file.fileno()).st_size
            version, name_length = self._unpack(file, PREFIX, 0, "the header")
            if version != 4:
                raise ValueError(f"the header says version {version}, not 4")
            header = self._unpack(file, HEADER, PREFIX.size + name_length, "the header")
        self.start = PREFIX.size + name_length + HEADER.size
        k, (self.colour_coding, self.depth_coding), sides = header[:16], header[16:18], header[18:22]
        self.units_per_metre, self.count = header[22:]
        self.colour_shape = sides[1], sides[0], 3
        self.camera = Camera(k[0], k[5], k[2], k[6], sides[2], sides[3])
        with reading(path, "a .sens recording"):
            if not 1 <= min(sides) <= max(sides) <= LONGEST_SIDE or not 1e-3 < self.units_per_metre < np.inf:
                raise ValueError(f"the header's sizes {sides} or depth shift {self.units_per_metre:g} are impossible")
            if self.colour_coding not in (0, 1, 2) or self.depth_coding not in (RAW, ZLIB):
                raise ValueError("the header names a compression other than raw, PNG, JPEG and zlib")
            if not (np.isfinite(self.camera.values).all() and min(k[0], k[5]) > 0):
                raise ValueError("the header's depth camera has no focal length")

    def _unpack(self, file: BinaryIO, layout: struct.Struct, offset: int, place: str) -> tuple[Any, ...]:
        self._require(offset + layout.size, place)
        file.seek(offset)
        return layout.unpack(file.read(layout.size))

    def _require(self, end: int, place: str) -> None:
        if end > self.length:
            raise DepthcliError(f"{self.path}: the file is cut short in {place}. Download it again, or move it away.")

    def index(self, stride: int) -> list[tuple[int, int, int, int, Array | None]]:
        """Number, offset, colour bytes, depth bytes and pose of every `stride`th frame. Nothing is decoded."""
        entries, offset = [], self.start
        with reading(self.path, "a .sens recording"), self.path.open("rb", buffering=0) as file:
            for number in range(self.count):
                pose, colour, depth = self._unpack(file, FRAME, offset, f"frame {number}")
                if number % stride == 0:
                    entries.append(
                        (number, offset + FRAME.size, colour, depth, checked_pose(np.frombuffer(pose, "<f4")))
                    )
                offset += FRAME.size + colour + depth
                self._require(offset, f"frame {number}")
        return entries

    def _bytes(self, offset: int, count: int) -> bytes:
        with self.path.open("rb") as file:
            file.seek(offset)
            return file.read(count)

    def colour(self, number: int, offset: int, count: int) -> Array:
        name = f"{self.path}, frame {number}"
        with reading(name, "an image"):
            data = self._bytes(offset, count)
            return (
                np.frombuffer(data, np.uint8).reshape(self.colour_shape)
                if self.colour_coding == RAW
                else read_image(data, name)
            )

    def depth(self, number: int, offset: int, count: int) -> Array:
        width, height = self.camera.size
        with reading(f"{self.path}, frame {number}", "depth"):
            data = self._bytes(offset, count)
            if self.depth_coding == ZLIB:  # two bytes past the map are enough to notice one that is too long
                data = zlib.decompressobj().decompress(data, 2 * width * height + 2)
            if len(data) != 2 * width * height:
                raise ValueError(f"it does not hold {width}×{height} values")
            return np.frombuffer(data, "<u2").reshape(height, width) / np.float32(self.units_per_metre)
