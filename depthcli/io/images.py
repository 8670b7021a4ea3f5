"""Images, as upright 8-bit RGB arrays."""

import base64
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import imageio.v3 as iio
import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from pillow_heif import register_heif_opener

from depthcli.errors import DepthcliError
from depthcli.geometry.arrays import Array, Size, size_of
from depthcli.geometry.camera import Camera
from depthcli.io.exif import exif_focal
from depthcli.io.files import reading
from depthcli.io.float_tiff import decode_float_tiff, float_tiff_tags
from depthcli.io.pixels import to_rgb

IMAGE_SUFFIXES = frozenset(
    {".png", ".apng", ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".jps", ".pns", ".webp", ".avif"}
    | {".heic", ".heif", ".hif", ".tif", ".tiff", ".bmp", ".dib", ".gif", ".ppm", ".pgm", ".pbm", ".pnm"}
    | {".jp2", ".j2k", ".j2c", ".jpf", ".jpx", ".tga", ".psd", ".qoi", ".pcx", ".sgi", ".dds"}
)
MAX_PIXELS = 250_000_000
"""Above the largest phone and medium-format sensors, at 200 megapixels."""

register_heif_opener(thumbnails=False, aux_images=False)
# Pillow's own limit would refuse those sensors' images. Only ever raise it: it is process-wide.
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning, module="PIL")


@dataclass(frozen=True)
class Photo:
    pixels: Array
    focal: float | None = None
    """In pixels, where EXIF gives it."""

    def camera(self, assumed_fov: float) -> Camera:
        size = size_of(self.pixels)
        return Camera.centred(self.focal, size) if self.focal else Camera.from_long_fov(assumed_fov, size)


def check_size(name: object, size: Size) -> None:
    if size[0] * size[1] > MAX_PIXELS:
        raise DepthcliError(f"{name}: {size[0]}×{size[1]} is over the limit of {MAX_PIXELS // 10**6} megapixels")


@contextmanager
def open_image(source: Path | bytes, name: object, what: str = "an image") -> Iterator[Image.Image]:
    with reading(str(name), what):
        try:
            with Image.open(BytesIO(source) if isinstance(source, bytes) else source) as image:
                check_size(name, image.size)
                yield image
        except Image.DecompressionBombError:
            raise DepthcliError(f"{name}: over the limit of {MAX_PIXELS // 10**6} megapixels") from None
        except UnidentifiedImageError:
            raise ValueError("it is damaged or in an unknown format") from None


def read_photo(source: Path | bytes, name: object = None) -> Photo:
    name = name or source
    with reading(str(name), "an image"):
        if tags := float_tiff_tags(source):
            check_size(name, _tiff_size(tags))
            return _named_image(name, decode_float_tiff(source, tags), tags)
    with open_image(source, name) as image:
        ImageOps.exif_transpose(image, in_place=True)
        return _named_image(name, _channels(image), image.getexif())


def read_image(source: Path | bytes, name: object = None) -> Array:
    """An image from a file or its bytes, as upright (H, W, 3) uint8. `name` is for messages."""
    return read_photo(source, name).pixels


def read_pixels(path: Path) -> Array:
    """The file's own channels and bit depth, for masks and for data packed into colours."""
    with open_image(path, path) as image:
        return np.asarray(image)


def read_size(path: Path) -> Size:
    """The upright width and height, from the header alone."""
    with reading(path, "an image"):
        if tags := float_tiff_tags(path):
            return _tiff_size(tags)
    with open_image(path, path) as image:
        # The base class's method, because PNG's own decodes the whole image in search of a late tag.
        turned = _is_turned(Image.Image.getexif(image))
        return image.size[::-1] if turned and image.format != "TIFF" else image.size


def as_photo(source: Any) -> Photo:
    """From a path, a PIL image, or an array (H, W) or (H, W, 1 to 4) of integers or floats."""
    if isinstance(source, Photo):
        return source
    if isinstance(source, Image.Image):
        upright = ImageOps.exif_transpose(source)
        return _image(_channels(upright), upright.getexif())
    if isinstance(source, str | Path):
        return read_photo(Path(source))
    return _image(np.asarray(source), Image.Exif())


def _is_turned(tags: Image.Exif) -> bool:
    return tags.get(ExifTags.Base.Orientation) in (5, 6, 7, 8)


def _tiff_size(tags: Image.Exif) -> Size:
    size = tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength]
    return size[::-1] if _is_turned(tags) else size


def _channels(image: Image.Image) -> Array:
    """Grey or RGB at the image's own bit depth, with alpha if it has any kind of transparency."""
    if image.mode.startswith(("I", "F")):
        grey = np.asarray(image)
        if "transparency" in image.info:
            return np.dstack([grey, grey != image.info["transparency"]])
        return grey
    mode = "RGBA" if image.has_transparency_data else "RGB"
    return np.asarray(image if image.mode == mode else image.convert(mode))


def _named_image(name: object, pixels: Array, tags: Image.Exif) -> Photo:
    try:
        return _image(pixels, tags)
    except DepthcliError as error:
        raise DepthcliError(f"{name}: {error}") from None


def _image(pixels: Array, tags: Image.Exif) -> Photo:
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim != 3 or not 1 <= pixels.shape[2] <= 4 or pixels.size == 0 or pixels.dtype.kind not in "uif":
        raise DepthcliError(f"An image must be (H, W) or (H, W, 1 to 4) numbers, not {pixels.shape}.")
    check_size("The array", size_of(pixels))
    return Photo(to_rgb(pixels), exif_focal(tags, size_of(pixels)))


def encode_image(pixels: Array, format: str = "png", **options: Any) -> bytes:
    return iio.imwrite("<bytes>", pixels, plugin="pillow", extension=f".{format}", is_batch=False, **options)


def data_url(pixels: Array) -> str:
    """An image to embed in a page."""
    return "data:image/jpeg;base64," + base64.b64encode(encode_image(pixels, "jpeg", quality=90)).decode()
