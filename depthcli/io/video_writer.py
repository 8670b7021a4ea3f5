"""Video, written a frame at a time."""

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Self

from depthcli.geometry.arrays import Array

LAYOUTS: dict[tuple[int, ...], str] = {(): "gray", (3,): "rgb24", (4,): "rgba"}
TICK = Fraction(1, 90_000)
# Smooth maps need none of the slower presets' searching. Arithmetic coding still pays.
ENCODING = {"preset": "ultrafast", "coder": "cabac"}
# Players guess the colours of an untagged clip from its size.
COLOUR_TAGS = {"colorspace": "bt709", "color_primaries": "bt709", "color_trc": "bt709", "color_range": "tv"}


class VideoWriter:
    """H.264 in MP4, whatever the path's suffix, keeping each frame's time so that variable frame rates stay in step.

    The first frame creates the file. Any failure to write is an OSError that names the path.
    """

    def __init__(self, path: Path, rate: Fraction, crf: int = 20) -> None:
        from av.video.reformatter import VideoReformatter

        self.path, self.rate, self.options = path, rate, ENCODING | COLOUR_TAGS | {"crf": str(crf)}
        self.reformatter = VideoReformatter()
        self.closing = ExitStack()
        self.last_tick = -1

    def write(self, seconds: float, pixels: Array) -> None:
        import av

        with self._naming_errors():
            if self.last_tick < 0:
                self._start(*pixels.shape[:2])
            frame = av.VideoFrame.from_ndarray(pixels, format=LAYOUTS[pixels.shape[2:]])
            frame = self.reformatter.reformat(
                frame,
                format=self.stream.codec_context.pix_fmt,
                dst_colorspace=av.video.reformatter.Colorspace.ITU709,
                dst_color_range="MPEG",
            )
            self.last_tick = max(self.last_tick + 1, round(seconds / TICK))
            frame.pts, frame.time_base = self.last_tick, TICK
            self.container.mux(self.stream.encode(frame))

    def _start(self, height: int, width: int) -> None:
        import av

        self.container = self.closing.enter_context(av.open(str(self.path.absolute()), "w", format="mp4"))
        self.stream = self.container.add_stream("libx264", self.rate, options=self.options)
        codec = self.stream.codec_context
        codec.time_base, codec.height, codec.width = TICK, height, width
        codec.pix_fmt = "yuv444p" if height % 2 or width % 2 else "yuv420p"  # 4:2:0 needs even sides

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        import av

        try:
            yield
        except av.FFmpegError as error:
            number = error.errno if error.errno in errno.errorcode else errno.EIO
            raise OSError(number, error.strerror, str(self.path)) from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure:
            with suppress(OSError), self._naming_errors():  # must not hide the first error
                self.closing.close()
        elif self.last_tick >= 0:
            with self._naming_errors(), self.closing:
                self.container.mux(self.stream.encode())
