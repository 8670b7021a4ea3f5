import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image

from depthcli import DepthcliError, read_image, read_size
from depthcli.io.images import as_picture, encode_image, read_picture
from support import noise_picture, save

PICTURE = noise_picture(33, 21)
GREY = PICTURE[..., 0]


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (GREY, np.dstack([GREY] * 3)),
        (GREY.astype(np.uint16) * 257, np.dstack([GREY] * 3)),
        (np.dstack([GREY, GREY * 0 + 255]), np.dstack([GREY] * 3)),
        (np.dstack([PICTURE, GREY * 0 + 255]), PICTURE),
        (Image.fromarray(PICTURE).quantize(), np.asarray(Image.fromarray(PICTURE).quantize().convert("RGB"))),
    ],
    ids=["grey", "16-bit", "grey with alpha", "RGBA", "palette"],
)
def test_every_mode_becomes_rgb(stored, expected):
    assert np.array_equal(read_image(save("a.png", stored)), expected)


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, -1)])
def test_exif_rotation(orientation, turns, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    path = save(f"a.{suffix}", np.rot90(PICTURE, turns), exif=exif, lossless=True)
    assert np.array_equal(read_image(path), PICTURE)
    assert read_size(path) == (33, 21)


@pytest.mark.parametrize(
    ("tags", "focal"),
    [
        ({"FocalLengthIn35mmFilm": 36}, 300),
        ({"FocalLength": 18.0, "FocalPlaneXResolution": 2540.0, "ExifImageWidth": 3000, "ExifImageHeight": 2000}, 180),
        ({"FocalLength": 18.0}, None),
        ({"FocalLengthIn35mmFilm": 0}, None),
    ],
)
def test_exif_focal_length(tags, focal):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif).update({ExifTags.Base[name]: value for name, value in tags.items()})
    assert read_picture(save("a.jpg", noise_picture(300, 200), exif=exif)).focal == pytest.approx(focal)


@pytest.mark.parametrize(
    "array", [PICTURE / 255, PICTURE.astype(float), PICTURE.astype(np.uint16) * 257, PICTURE.astype(int)]
)
def test_arrays_in_any_usual_range(array):
    assert np.array_equal(as_picture(array).pixels, PICTURE)


@pytest.mark.parametrize("array", [PICTURE.transpose(2, 0, 1), PICTURE / 127 - 1, PICTURE * np.nan, PICTURE[:0]])
def test_arrays_that_are_not_pictures(array):
    with pytest.raises(DepthcliError, match="A picture"):
        as_picture(array)


@pytest.mark.parametrize("side", [16_000, 100_000])
def test_a_huge_picture_is_refused_from_its_header(side):
    data = bytearray(encode_image(PICTURE))
    data[16:24] = struct.pack(">2I", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(DepthcliError, match=r"big\.png.*limit of 250 megapixels"):
        read_image(save("big.png", bytes(data)))


@pytest.mark.parametrize(
    "content", [b"", b"not a picture", encode_image(PICTURE)[:400], encode_image(PICTURE, "jpeg")[:800]]
)
def test_broken_files_are_named(content):
    with pytest.raises(DepthcliError, match=r"bad\.png: cannot be read"):
        read_image(save("bad.png", content))


def test_a_phones_heic_is_upright_and_keeps_its_focal_length():
    pixels = np.zeros((64, 96, 3), np.uint8)
    pixels[:32, :48] = 255
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = 26
    path = save("a.HEIC", pixels, exif=exif.tobytes())
    picture = read_picture(path)
    assert read_size(path) == (64, 96) and picture.focal == pytest.approx(26 * 96 / 36)
    assert np.abs(picture.pixels - np.rot90(pixels, -1).astype(int)).mean() < 3
