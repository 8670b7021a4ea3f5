"""Decoded frames as a player shows them: upright, with square pixels, in 8-bit RGB."""

from fractions import Fraction

import av
import numpy as np
from av.video.reformatter import Colorspace, VideoReformatter

from depthcli.geometry.arrays import Array, Size
from depthcli.io.tone_mapping import Transfer, tone_map_signal

# Code points of ITU-T H.273.
HDR_TRANSFERS: dict[int, Transfer] = {16: "pq", 18: "hlg"}
UNSPECIFIED, BT2020_PRIMARIES = 2, 9


def square_pixel_size(size: Size, pixel_aspect: Fraction | None) -> Size:
    """Stretches one side and never shrinks the other, so that no detail is lost."""
    aspect = pixel_aspect or 1
    return (round(size[0] * aspect), size[1]) if aspect >= 1 else (size[0], round(size[1] / aspect))


class Display:
    """For one pass over one clip."""

    def __init__(self, first: av.VideoFrame, pixel_aspect: Fraction | None) -> None:
        self.pixel_aspect = pixel_aspect
        self.reformatter = VideoReformatter()  # A frame's own would set up the conversion anew each time.
        stored = first.side_data.get("DISPLAYMATRIX")
        self.matrix = np.eye(2) if stored is None else np.frombuffer(bytes(stored), np.int32).reshape(3, 3)[:2, :2]

    def __call__(self, frame: av.VideoFrame) -> Array:
        transfer = HDR_TRANSFERS.get(frame.color_trc)
        width, height = square_pixel_size((frame.width, frame.height), self.pixel_aspect)
        pixels = self.reformatter.reformat(
            frame,
            width,
            height,
            "rgb48le" if transfer else "rgb24",
            src_colorspace=_assumed_colorspace(frame),
            src_color_range=frame.color_range,
        ).to_ndarray()
        if transfer:
            pixels = tone_map_signal(pixels, transfer, frame.color_primaries in (BT2020_PRIMARIES, UNSPECIFIED))
        return np.ascontiguousarray(self._upright(pixels))

    def _upright(self, pixels: Array) -> Array:
        # The display matrix takes (x, y) to (a x + c y, b x + d y).
        (a, b), (c, d) = self.matrix.tolist()
        rightward, downward = a, d
        if abs(b) > abs(a):
            pixels, rightward, downward = pixels.swapaxes(0, 1), c, b
        return pixels[:: -1 if downward < 0 else 1, :: -1 if rightward < 0 else 1]


def _assumed_colorspace(frame: av.VideoFrame) -> Colorspace | None:
    """The matrix that players assume for an untagged frame, where FFmpeg would take BT.601 for all."""
    if frame.colorspace != UNSPECIFIED:
        return None
    if frame.color_trc in HDR_TRANSFERS:
        return Colorspace.BT2020
    return Colorspace.ITU709 if frame.width >= 1280 or frame.height > 576 else None
