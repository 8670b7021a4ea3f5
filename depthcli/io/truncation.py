"""Tells from a video container's own lengths whether the file was cut short.

FFmpeg plays what there is of such a file without a word. Frame counts and durations cannot decide it, since edit
lists, dropped frames and longer sound tracks make them differ in whole files too.
"""

import struct
from pathlib import Path
from typing import BinaryIO
from uuid import UUID

MP4_MEDIA_BOXES = (b"mdat", b"moov", b"moof")
MATROSKA_SEGMENT = 0x18538067
RIFF_UNSTATED_LENGTH = 2**32 - 1
ASF_FILE_PROPERTIES = UUID("8cabdca1-a947-11cf-8ee4-00c00c205365").bytes_le
TS_SYNC = b"G"
TS_PACKETS = ((188, 0), (192, 4), (204, 0))
"""Each variant's packet length, and where its sync byte is."""


def is_truncated(path: Path, demuxer: str) -> bool:
    """`demuxer` is FFmpeg's name for the container. False where the container states no lengths."""
    checks = {"mov": _mp4, "matroska": _matroska, "avi": _avi, "asf": _asf, "mpegts": _transport_stream}
    check = checks.get(demuxer.split(",")[0])
    with path.open("rb") as file:
        return check is not None and check(file, path.stat().st_size)


def _mp4(file: BinaryIO, end: int) -> bool:
    position, name = 0, b""
    while position + 8 <= end:
        file.seek(position)
        length, name, long_length = struct.unpack(">I4sQ", file.read(16).ljust(16, b"\xff"))
        if length == 1:
            length = long_length
        if length < 8:  # zero means "to the end of the file"
            return False
        position += length
        if position > end:  # Phones append trailers that are not boxes.
            return name in MP4_MEDIA_BOXES
    return name == b"moof"  # a fragment's header without its data


def _matroska(file: BinaryIO, end: int) -> bool:
    while file.tell() < end:
        element, _ = _ebml_number(file)
        coded_length, marker = _ebml_number(file)
        length = coded_length - marker
        if not marker:
            return True
        if length == marker - 1:  # Live recordings leave lengths unstated, so their children are checked.
            continue
        if file.tell() + length > end:
            return True
        if element == MATROSKA_SEGMENT:
            return False
        file.seek(length, 1)
    return False


def _ebml_number(file: BinaryIO) -> tuple[int, int]:
    """A variable-length integer, and the marker bit in it that gives its width. Zeros if there is none."""
    first = file.read(1)
    width = 9 - int.from_bytes(first).bit_length()
    data = first + file.read(width - 1)
    return (int.from_bytes(data), 1 << 7 * width) if len(data) == width <= 8 else (0, 0)


def _avi(file: BinaryIO, end: int) -> bool:
    while file.read(4) == b"RIFF":  # There is one to each gigabyte.
        length = int.from_bytes(file.read(4), "little")
        if length == RIFF_UNSTATED_LENGTH:
            return False
        if file.tell() + length > end:
            return True
        file.seek(length + length % 2, 1)
    return False


def _asf(file: BinaryIO, end: int) -> bool:
    _, _, properties = file.read(2**16).partition(ASF_FILE_PROPERTIES)
    return int.from_bytes(properties[24:32], "little") > end


def _transport_stream(file: BinaryIO, end: int) -> bool:
    file.seek(max(0, end - 1024))
    tail = file.read()
    return not any(tail[sync - 3 * length :: length] == TS_SYNC * 3 for length, sync in TS_PACKETS)
