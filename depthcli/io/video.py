"""Video, read a frame at a time."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from depthcli.geometry.arrays import Array
from depthcli.io.files import reading
from depthcli.io.images import check_size
from depthcli.io.truncation import is_truncated

if TYPE_CHECKING:
    from av import Packet, VideoStream
    from av.container import InputContainer

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".f4v", ".mkv", ".webm", ".avi", ".divx", ".wmv", ".asf", ".flv"}
    | {".mpg", ".mpeg", ".m2v", ".vob", ".mts", ".m2ts", ".m2t", ".ts", ".ogv", ".mxf", ".dv", ".y4m"}
)
# A playlist dressed as a video must not make FFmpeg open anything but local files.
LOCAL_ONLY = {"protocol_whitelist": "file"}
CUT_SHORT = "it is cut short. Copy it again, or keep what is left with `ffmpeg -i FILE whole.mp4`"


class VideoFrame(NamedTuple):
    number: int
    seconds: float
    """Since the first frame."""
    pixels: Array
    """Upright RGB, with square pixels."""
    right: Array | None = None


def _fraction(ratio: Any) -> Fraction | None:
    return Fraction(ratio.numerator, ratio.denominator) if ratio else None


class Video:
    """Opening it refuses a file that is cut short. `count` is the number of frames that a player shows."""

    def __init__(self, path: Path) -> None:
        from depthcli.io.video_display import square_pixel_size

        self.path = path
        with self._opened() as (container, stream):
            check_size(
                path,
                square_pixel_size(
                    (stream.codec_context.width, stream.codec_context.height), _fraction(stream.sample_aspect_ratio)
                ),
            )
            if is_truncated(path, container.format.name):
                raise ValueError(CUT_SHORT)
            self.rate = _fraction(stream.average_rate) or Fraction(30)
            self.times = _shown_times(container, stream, self.rate)
            self.count = len(self.times)

    def frames(self, every: int = 1) -> Iterator[VideoFrame]:
        from depthcli.io.video_display import Display

        with self._opened() as (container, stream):
            display = None
            for index, frame in enumerate(container.decode(stream)):
                if index % every:
                    continue
                seconds = float(index / self.rate) if frame.time is None else frame.time
                if display is None:
                    display, start = Display(frame, _fraction(stream.sample_aspect_ratio)), seconds
                yield VideoFrame(index, seconds - start, display(frame))
            if display is None:
                raise ValueError("it has no frames")

    @contextmanager
    def _opened(self) -> Iterator[tuple["InputContainer", "VideoStream"]]:
        import av

        with reading(self.path, "a video"), av.open(str(self.path.absolute()), options=LOCAL_ONLY) as container:
            if not container.streams.video:
                raise ValueError("it has no video stream")
            yield container, container.streams.video[0]


def _shown_times(container: "InputContainer", stream: "VideoStream", rate: Fraction) -> list[float]:
    """Reads every packet, since a header's count includes what an edit list hides, and checks the last."""
    # A transport stream states no lengths: only decoding shows that its last frame is incomplete.
    must_decode = container.format.name == "mpegts"
    times: list[float] = []
    incomplete: deque[bool] = deque(maxlen=2)  # A parser may flag the packet before the one that was cut.
    since_keyframe: list[Packet[VideoStream]] = []
    for packet in container.demux(stream):
        if packet.size == 0:
            continue
        incomplete.append(packet.is_corrupt)
        if not packet.is_discard:
            times.append(
                float(len(times) / rate if packet.pts is None else packet.pts * (_fraction(packet.time_base) or 0))
            )
        if packet.is_keyframe:
            since_keyframe.clear()
        if must_decode:
            since_keyframe.append(packet)
    if any(incomplete) or (since_keyframe and _last_frame_is_damaged(stream, since_keyframe)):
        raise ValueError(CUT_SHORT)
    times.sort()
    return [time - times[0] for time in times]


def _last_frame_is_damaged(stream: "VideoStream", packets: list["Packet[VideoStream]"]) -> bool:
    import av

    stream.thread_count = 1  # With slice threads, H.264 does not report missing blocks.
    try:
        frames = (frame for packet in (*packets, None) for frame in stream.decode(packet))
        return any(frame.is_corrupt and frame.pts == packets[-1].pts for frame in frames)
    except av.InvalidDataError:
        return True
