import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import IFDRational

from depthcli import IMAGE_SUFFIXES, DepthcliError, read_image, read_size
from depthcli.io.images import as_photo, encode_image, read_photo
from support import noise_image, save

IMAGE = noise_image(33, 21)
GREY = IMAGE[..., 0]


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (GREY, np.dstack([GREY] * 3)),
        (GREY.astype(np.uint16) * 257, np.dstack([GREY] * 3)),
        (np.dstack([GREY, GREY * 0 + 255]), np.dstack([GREY] * 3)),
        (np.dstack([IMAGE, GREY * 0 + 255]), IMAGE),
        (Image.fromarray(IMAGE).quantize(), np.asarray(Image.fromarray(IMAGE).quantize().convert("RGB"))),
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
    path = save(f"a.{suffix}", np.rot90(IMAGE, turns), exif=exif, lossless=True)
    assert np.array_equal(read_image(path), IMAGE)
    assert read_size(path) == (33, 21)


def stated(width):
    return {"ExifImageWidth": width, "ExifImageHeight": round(width / 1.5)}


def sensor(lens, millimetres, width):
    return {"FocalLength": float(lens), "FocalPlaneXResolution": width / millimetres * 25.4} | stated(width)


@pytest.mark.parametrize(
    ("tags", "focal"),
    [
        ({"FocalLengthIn35mmFilm": 36}, 300),
        (sensor(18, 22.5, 6000), 240),
        (sensor(600, 22.5, 6000), 8000),
        (sensor(50, 36, 6000), 50 / 36 * 300),
        (sensor(6, 6, 4500), 300),
        (sensor(18, 22.5, 6000) | {"FocalPlaneResolutionUnit": 3, "FocalPlaneXResolution": 6000 / 2.25}, 240),
        *[(sensor(18, 22.5, 6000) | stated(width), None) for width in (300, 1024, 1600, 2048, 3000, 3500, 4500)],
        *[(sensor(50, 36, 6000) | stated(width), None) for width in (1200, 2048, 2880, 3000, 4500)],
        (sensor(18, 22.5, 6000) | {"FocalPlaneXResolution": 72.0}, None),
        (sensor(18, 22.5, 6000) | {"FocalPlaneXResolution": IFDRational(0, 0)}, None),
        (sensor(1, 22.5, 6000), None),
        (sensor(18, 22.5, 6000) | {"FocalLengthIn35mmFilm": 65535}, 240),
        ({"FocalLengthIn35mmFilm": 2000, "FocalLength": 357.0}, 2000 / 36 * 300),
        ({"FocalLengthIn35mmFilm": 4}, None),
        ({"FocalLengthIn35mmFilm": 65535}, None),
        ({"FocalLengthIn35mmFilm": 20, "FocalLength": 200.0}, None),
        ({"FocalLengthIn35mmFilm": 36, "ExifImageWidth": 300, "ExifImageHeight": 225}, 36 * 375 / np.hypot(36, 24)),
        ({"FocalLengthIn35mmFilm": 36, "ExifImageWidth": 4000, "ExifImageHeight": 3000}, None),
        ({"FocalLength": 18.0}, None),
        ({"FocalLengthIn35mmFilm": 0}, None),
    ],
)
def test_exif_focal_length(tags, focal):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif).update({ExifTags.Base[name]: value for name, value in tags.items()})
    assert read_photo(save("a.jpg", noise_image(300, 200), exif=exif)).focal == pytest.approx(focal)


def test_canons_resolution_outlives_a_rewritten_width():
    exif = Image.Exif()
    tags = {"FocalLength": 18.0, "FocalPlaneXResolution": IFDRational(7), "FocalPlaneYResolution": IFDRational(9)}
    tags |= stated(300)
    exif.get_ifd(ExifTags.IFD.Exif).update({ExifTags.Base[name]: value for name, value in tags.items()})
    data = exif.tobytes()
    for placeholder, fraction in ((7, (5184000, 894)), (9, (3456000, 597))):  # Pillow would reduce the fractions.
        data = data.replace(struct.pack(">2I", placeholder, 1), struct.pack(">2I", *fraction))
    assert read_photo(save("a.jpg", noise_image(300, 200), exif=data)).focal == pytest.approx(18 / 22.7076 * 300)


@pytest.mark.parametrize("array", [IMAGE / 255, IMAGE.astype(float), IMAGE.astype(np.uint16) * 257, IMAGE.astype(int)])
def test_arrays_in_any_usual_range(array):
    assert np.array_equal(as_photo(array).pixels, IMAGE)


@pytest.mark.parametrize("array", [IMAGE.transpose(2, 0, 1), IMAGE / 127 - 1, IMAGE * np.nan, IMAGE[:0]])
def test_arrays_that_are_not_images(array):
    with pytest.raises(DepthcliError, match="An image"):
        as_photo(array)


@pytest.mark.parametrize("side", [16_000, 100_000])
def test_a_huge_image_is_refused_from_its_header(side):
    data = bytearray(encode_image(IMAGE))
    data[16:24] = struct.pack(">2I", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(DepthcliError, match=r"big\.png.*limit of 250 megapixels"):
        read_image(save("big.png", bytes(data)))


@pytest.mark.parametrize(
    "content", [b"", b"not an image", encode_image(IMAGE)[:400], encode_image(IMAGE, "jpeg")[:800]]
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
    photo = read_photo(path)
    assert read_size(path) == (64, 96) and photo.focal == pytest.approx(26 * 96 / 36)
    assert np.abs(photo.pixels - np.rot90(pixels, -1).astype(int)).mean() < 3


def float_tiff(pixels, orientation=1, planar=1):
    """Uncompressed, with one strip."""
    height, width, channels = np.atleast_3d(pixels).shape
    tags = {256: width, 257: height, 258: 8 * pixels.itemsize, 259: 1, 262: 2 if channels > 1 else 1, 273: 8}
    tags |= {274: orientation, 277: channels, 278: height, 279: pixels.nbytes, 284: planar, 339: 3}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    directory = struct.pack("<H", len(tags)) + entries + bytes(4)
    return save("a.tif", b"II*\0" + struct.pack("<I", 8 + pixels.nbytes) + pixels.tobytes() + directory)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("white", [1, 255, 65535])
@pytest.mark.parametrize("image", [GREY, IMAGE], ids=["grey", "RGB"])
def test_stray_values_do_not_change_how_a_float_tiff_is_read(image, white, dtype):
    stored = (image / 255 * white).astype(dtype)
    stored[0, :4].T[:] = [40 * white, -0.2 * white, np.nan, np.inf]
    expected = np.atleast_3d(image.copy())
    expected[0, :4] = [[255], [0], [0], [255]]
    assert (read_image(float_tiff(stored)) == expected).all()


def test_a_float_tiff_is_upright():
    path = float_tiff(np.rot90(IMAGE / 255).astype(np.float32), orientation=6)
    assert np.array_equal(read_image(path), IMAGE)
    assert read_size(path) == (33, 21)


def test_linear_light_keeps_shadows_and_highlights_apart():
    light = np.repeat([0.05, 0.2, 0.8, 3, 12], 8).astype(np.float32)
    cv2.imwrite("a.tif", np.tile(light[:, None], (8, 1, 3)), [cv2.IMWRITE_TIFF_COMPRESSION, 8])
    steps = as_photo("a.tif").pixels[0, ::8, 0].astype(int)
    assert steps[2] == 118 and np.diff(steps).min() > 25


@pytest.mark.parametrize(("dtype", "planar", "cause"), [(np.float16, 1, "32 or 64 bits"), (np.float32, 2, "planes")])
def test_float_tiffs_that_cannot_be_decoded_get_their_cause(dtype, planar, cause):
    with pytest.raises(DepthcliError, match=cause):
        read_image(float_tiff(IMAGE.astype(dtype), planar=planar))


def test_a_float_tiff_that_is_no_image_is_named():
    with pytest.raises(DepthcliError, match=r"a\.tif: An image's values"):
        read_image(float_tiff(IMAGE / 127 - 1))


@pytest.mark.parametrize("suffix", [".jp2", ".j2k", ".tga", ".mpo", ".pnm", ".qoi", ".pcx", ".sgi", ".dds", ".apng"])
def test_rarer_formats_are_listed_and_read(suffix):
    image = np.full((21, 33, 3), (200, 90, 30), np.uint8)
    assert suffix in IMAGE_SUFFIXES
    assert np.abs(read_image(save(f"a{suffix}", image)) - image.astype(int)).max() <= 2


RGBA = np.array([[[200, 0, 0, 255], [0, 200, 0, 0], [0, 0, 0, 102]]], np.uint8)


def palette_image():
    image = Image.fromarray(np.array([[0, 1, 2]], np.uint8))
    image.putpalette(RGBA[..., :3].tobytes())
    image.info["transparency"] = RGBA[..., 3].tobytes()
    return image


@pytest.mark.parametrize(
    "source",
    [
        lambda: RGBA,
        lambda: RGBA / 255,
        lambda: RGBA.astype(np.uint16) * 257,
        lambda: Image.fromarray(RGBA),
        lambda: save("a.png", RGBA),
        palette_image,
        lambda: save("a.png", palette_image()),
    ],
)
def test_alpha_is_composited_over_white(source):
    assert as_photo(source()).pixels.tolist() == [[[200, 0, 0], [255, 255, 255], [153, 153, 153]]]


@pytest.mark.parametrize(
    ("stored", "options"),
    [
        (np.array([[[10, 255], [20, 0]]], np.uint8), {}),
        (np.array([[10, 20]], np.uint8), {"transparency": 20}),
        (np.array([[2570, 5140]], np.uint16), {"transparency": 5140}),
    ],
)
def test_transparent_grey_is_white(stored, options):
    assert read_image(save("a.png", stored, **options)).tolist() == [[[10] * 3, [255] * 3]]


def test_a_wholly_transparent_image_is_refused():
    with pytest.raises(DepthcliError, match=r"a\.png.*transparent"):
        read_image(save("a.png", np.dstack([IMAGE, GREY * 0])))
