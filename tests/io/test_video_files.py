import errno
import struct
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from depthcli import DepthcliError
from depthcli.io.video import VIDEO_SUFFIXES, Video
from depthcli.io.video_writer import VideoWriter
from support import noise_image, save

NOISE = [noise_image(seed=seed) for seed in range(20)]
CONTAINERS = [
    ("a.mp4", "libx264", {"movflags": "faststart"}),
    ("a.mp4", "libx264", {"movflags": "frag_keyframe+empty_moov"}),
    ("a.3gp", "libx264", {"movflags": "faststart"}),
    ("a.mkv", "libx264", {}),
    ("a.webm", "libvpx", {}),
    ("a.webm", "libvpx", {"live": "1"}),
    ("a.mts", "libx264", {}),
    ("a.m2ts", "libx264", {}),
    ("a.ts", "mpeg2video", {}),
    ("a.avi", "mpeg4", {}),
    ("a.wmv", "wmv2", {}),
    ("a.flv", "libx264", {}),
    ("a.mpg", "mpeg2video", {}),
]


def encode(name, frames=NOISE, codec="libx264", muxing=None, first=0, options=None, matrix=None, **tags):
    frames = [av.VideoFrame.from_ndarray(f, format="rgb24") if isinstance(f, np.ndarray) else f for f in frames]
    with av.open(name, "w", options=muxing) as container:
        stream = container.add_stream(codec, 25, options, width=frames[0].width, height=frames[0].height)
        for tag, value in tags.items():
            setattr(stream.codec_context, tag, value)
        if matrix:
            a, b, c, d = (value << 16 for value in matrix)
            stream.set_display_matrix([a, b, 0, c, d, 0, 0, 0, 1 << 30])
        for index, frame in enumerate(frames):
            frame.pts, frame.time_base = first + index, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return Path(name)


def first_image(path):
    return next(Video(path).frames()).pixels


@pytest.mark.parametrize(("name", "codec", "muxing"), CONTAINERS)
def test_a_whole_file_is_read_and_a_cut_one_refused(name, codec, muxing):
    path = encode(name, codec=codec, muxing=muxing)
    video = Video(path)
    assert path.suffix in VIDEO_SUFFIXES
    assert video.count == 20
    assert [frame.seconds for frame in video.frames()] == pytest.approx(np.arange(20) / 25)
    data = path.read_bytes()
    with pytest.raises(DepthcliError, match=r"cut\..*cut short"):
        Video(save(f"cut{path.suffix}", data[: len(data) * 7 // 10 | 1]))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_cut_between_frames_is_refused(name):
    path = encode(name, codec="mpeg4", muxing={"movflags": "faststart"} if name == "a.mp4" else {})
    with av.open(name) as container:
        cut = [packet.pos for packet in container.demux(video=0)][15]
    with pytest.raises(DepthcliError, match="cut short"):
        Video(save(name, path.read_bytes()[:cut]))


def test_a_transport_stream_cut_between_its_packets_is_refused():
    path = encode("a.ts")
    with pytest.raises(DepthcliError, match="cut short"):
        Video(save("cut.ts", path.read_bytes()[: -3 * 188]))


@pytest.mark.parametrize("length", range(8, 14))
def test_a_whole_transport_stream_may_end_anywhere_in_an_open_gop(length):
    frames = [np.roll(NOISE[0], shift, axis=1) for shift in range(length)]
    options = {"x264-params": "open-gop=1:keyint=8:bframes=3:b-adapt=0:scenecut=0"}
    assert Video(encode("a.ts", frames, options=options)).count == length


def test_a_phones_trailer_is_not_a_cut():
    assert Video(save("b.mp4", encode("a.mp4").read_bytes() + b"Samsung_Capture_Info SEFT")).count == 20


@pytest.mark.parametrize("skipped", [0, 3, 10])
def test_an_edit_list_trims(skipped):
    frames = [np.full((48, 64, 3), 10 * index, np.uint8) for index in range(20)]
    data = bytearray(encode("a.mov", frames, gop_size=5).read_bytes())
    entry = data.index(b"elst") + 12
    duration, start = struct.unpack_from(">II", data, entry)
    ticks_per_second = int.from_bytes(data[data.index(b"mdhd") + 16 :][:4])
    struct.pack_into(">II", data, entry, duration // 2, start + skipped * ticks_per_second // 25)
    video = Video(save("trimmed.mov", bytes(data)))
    shown = list(video.frames())
    assert video.count == 10
    assert [round(frame.pixels.mean() / 10) for frame in shown] == list(range(skipped, skipped + 10))
    assert shown[0].seconds == 0


def test_time_starts_at_zero():
    frames = Video(encode("a.mts", first=2500)).frames(every=8)
    assert [(frame.number, round(frame.seconds, 6)) for frame in frames] == [(0, 0), (8, 0.32), (16, 0.64)]


@pytest.mark.parametrize(
    ("matrix", "shown"),
    [
        ((-1, 0, 0, 1), np.fliplr),
        ((1, 0, 0, -1), np.flipud),
        ((-1, 0, 0, -1), lambda image: np.rot90(image, 2)),
        ((0, 1, -1, 0), lambda image: np.rot90(image, -1)),
        ((0, -1, 1, 0), np.rot90),
        ((0, 1, 1, 0), lambda image: image.swapaxes(0, 1)),
        ((0, -1, -1, 0), lambda image: np.rot90(image, 2).swapaxes(0, 1)),
    ],
)
def test_the_whole_display_matrix_is_applied(matrix, shown):
    stored = first_image(encode("plain.mov", NOISE[:1]))
    assert np.array_equal(first_image(encode("a.mov", NOISE[:1], matrix=matrix)), shown(stored))


@pytest.mark.parametrize(
    ("aspect", "matrix", "shape"), [("3/2", None, (48, 96)), ("2/3", None, (72, 64)), ("3/2", (0, 1, -1, 0), (96, 48))]
)
def test_pixels_become_square(aspect, matrix, shape):
    path = encode("a.mp4", NOISE[:1], matrix=matrix, sample_aspect_ratio=Fraction(aspect))
    assert first_image(path).shape[:2] == shape


def flat_clip(rgb, weights, size=(64, 48), bits=8, full_range=False, **tags):
    """One colour of 0 to 1, coded by the standards' formulas with these weights of red and blue."""
    red, blue = weights
    luma = np.dot(rgb, (red, 1 - red - blue, blue))
    chroma = np.array([(rgb[2] - luma) / (2 - 2 * blue), (rgb[0] - luma) / (2 - 2 * red)])
    codes = [255 * luma, *(128 + 255 * chroma)] if full_range else [16 + 219 * luma, *(128 + 224 * chroma)]
    tags |= {"pix_fmt": "yuv444p" if bits == 8 else "yuv444p10le", "color_range": 2 if full_range else 1}
    frame = av.VideoFrame(*size, tags["pix_fmt"])
    for plane, code in zip(frame.planes, codes, strict=True):
        np.frombuffer(plane, np.uint8 if bits == 8 else np.uint16)[:] = round(code * 2 ** (bits - 8))
    return encode("a.mkv", [frame], "ffv1", **tags)


BT601, BT709, BT2020 = (0.299, 0.114), (0.2126, 0.0722), (0.2627, 0.0593)


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize(
    ("weights", "tags"),
    [
        (BT601, {"colorspace": 6, "size": (1280, 720)}),
        (BT709, {"colorspace": 1}),
        (BT2020, {"colorspace": 9}),
        (BT601, {}),
        (BT709, {"size": (1280, 720)}),
    ],
)
def test_colour_matrix_and_range(weights, tags, full_range):
    image = first_image(flat_clip((0.8, 0.2, 0.4), weights, full_range=full_range, **tags))
    assert image[8, 8].tolist() == pytest.approx([204, 51, 102], abs=2)


def hdr_colour(signal, transfer):
    path = flat_clip(signal, BT2020, bits=10, colorspace=9, color_primaries=9, color_trc=transfer)
    return first_image(path)[8, 8].tolist()


@pytest.mark.parametrize(("transfer", "grey", "white", "peak"), [(16, 0.38, 0.58, 0.75), (18, 0.38, 0.75, 1)])
def test_hdr_reference_levels(transfer, grey, white, peak):
    """ITU-R BT.2408's grey card of 26 cd/m², its white of 203, and 1000."""
    for signal, expected in ((0, 0), (grey, 100), (white, 225), (peak, 249)):
        assert hdr_colour([signal] * 3, transfer) == pytest.approx([expected] * 3, abs=3)


def test_hdr_primaries_are_converted():
    # BT.709's pure red at 100 cd/m² is 62.7, 6.9 and 1.6 cd/m² in BT.2020.
    red, green, blue = hdr_colour((0.4617, 0.2719, 0.1772), 16)
    assert red == pytest.approx(186, abs=3) and max(green, blue) < 12


@pytest.mark.parametrize("size", [(48, 64), (49, 65), (720, 1280)])
def test_written_colours_come_back_whatever_the_suffix(size):
    with VideoWriter(Path("a.partial"), Fraction(10)) as writer:
        writer.write(0, np.full((*size, 3), (204, 51, 102), np.uint8))
    assert first_image(Path("a.partial"))[8, 8].tolist() == pytest.approx([204, 51, 102], abs=3)
    assert list(Path().iterdir()) == [Path("a.partial")]


def test_no_frames_make_no_file():
    with VideoWriter(Path("a.mp4"), Fraction(10)):
        pass
    assert not list(Path().iterdir())


needs_full_disk = pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux's always-full device")


@pytest.mark.parametrize("count", [1, 200])
@pytest.mark.parametrize(
    ("path", "number"), [pytest.param("/dev/full", errno.ENOSPC, marks=needs_full_disk), ("no/a.mp4", errno.ENOENT)]
)
def test_a_failed_write_is_an_os_error_with_the_path(path, number, count):
    with pytest.raises(OSError) as caught, VideoWriter(Path(path), Fraction(10)) as writer:
        for index in range(count):
            writer.write(index / 10, NOISE[index % 20])
    assert (caught.value.errno, caught.value.filename) == (number, path)
