"""Video, read and written a frame at a time."""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from depthcli.geometry.arrays import Array
from depthcli.io.files import reading
from depthcli.io.images import check_size

VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".mts", ".wmv"})
TICK = Fraction(1, 90_000)
# Smooth maps need none of the slower presets' searching. Arithmetic coding still pays.
ENCODING = {"preset": "ultrafast", "crf": "20", "coder": "cabac"}
# A playlist dressed as a video must not make FFmpeg open anything but local files.
LOCAL_ONLY = {"protocol_whitelist": "file"}


class VideoFrame(NamedTuple):
    number: int
    seconds: float
    pixels: Array
    """Upright RGB."""


class Video:
    def __init__(self, path: Path) -> None:
        import av

        self.path = path
        with reading(path, "a video"), av.open(str(path.absolute()), options=LOCAL_ONLY) as container:
            if not container.streams.video:
                raise ValueError("it has no video stream")
            stream = container.streams.video[0]
            check_size(path, (stream.width, stream.height))
            self.rate = stream.average_rate or Fraction(30)
            self.stated_count = stream.frames
            self.count = stream.frames or sum(packet.size > 0 for packet in container.demux(stream))

    def frames(self, every: int = 1) -> Iterator[VideoFrame]:
        import av

        with reading(self.path, "a video"), av.open(str(self.path.absolute()), options=LOCAL_ONLY) as container:
            stream = container.streams.video[0]
            packets = index = 0
            for packet in container.demux(stream):
                packets += packet.size > 0
                for frame in packet.decode():
                    if index % every == 0:
                        seconds = float(index / self.rate) if frame.pts is None else frame.time
                        upright = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
                        yield VideoFrame(index, seconds, np.ascontiguousarray(upright))
                    index += 1
            if index == 0 or (packets < self.stated_count and "mp4" in container.format.name):
                raise ValueError(f"it is cut short after {index} frames")


class VideoWriter:
    """H.264 in MP4, keeping each frame's time so that variable frame rates stay in step."""

    def __init__(self, path: Path, rate: Fraction) -> None:
        import av

        self.container = av.open(str(path.absolute()), "w", format="mp4")
        self.stream = self.container.add_stream("libx264", rate, options=ENCODING)
        self.stream.codec_context.time_base = TICK
        self.last_tick = -1

    def write(self, seconds: float, pixels: Array) -> None:
        import av

        if self.last_tick < 0:
            self.stream.height, self.stream.width = pixels.shape[:2]
            odd = self.stream.height % 2 or self.stream.width % 2
            self.stream.pix_fmt = "yuv444p" if odd else "yuv420p"  # 4:2:0 needs even sides
        frame = av.VideoFrame.from_ndarray(pixels, format="rgba" if pixels.shape[2] == 4 else "rgb24")
        self.last_tick = max(self.last_tick + 1, round(seconds / TICK))
        frame.pts, frame.time_base = self.last_tick, TICK
        self.container.mux(self.stream.encode(frame))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.last_tick >= 0:
            self.container.mux(self.stream.encode())
        self.container.close()
