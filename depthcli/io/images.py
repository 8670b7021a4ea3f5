"""Pictures, as upright 8-bit RGB arrays."""

import base64
import math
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
from depthcli.io.files import reading

IMAGE_SUFFIXES = frozenset(
    {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".avif", ".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm"}
    | {".heic", ".heif"}
)
MAX_PIXELS = 250_000_000
"""Above the largest phone and medium-format sensors, at 200 megapixels."""
FILM_DIAGONAL = math.hypot(36, 24)

register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
# Pillow's own limit would refuse those sensors' pictures. Only ever raise it: it is process-wide.
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning, module="PIL")


@dataclass(frozen=True)
class Picture:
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
def open_image(source: Path | bytes, name: object, what: str = "a picture") -> Iterator[Image.Image]:
    with reading(str(name), what):
        try:
            with Image.open(BytesIO(source) if isinstance(source, bytes) else source) as image:
                check_size(name, image.size)
                yield image
        except Image.DecompressionBombError:
            raise DepthcliError(f"{name}: over the limit of {MAX_PIXELS // 10**6} megapixels") from None
        except UnidentifiedImageError:
            raise ValueError("it is damaged or in an unknown format") from None


def read_picture(source: Path | bytes, name: object = None) -> Picture:
    with open_image(source, name or source) as image:
        ImageOps.exif_transpose(image, in_place=True)
        return _from_upright(image)


def read_image(source: Path | bytes, name: object = None) -> Array:
    """A picture from a file or its bytes, as upright (H, W, 3) uint8. `name` is for messages."""
    return read_picture(source, name).pixels


def read_pixels(path: Path) -> Array:
    """The file's own channels and bit depth, for masks and for data packed into colours."""
    with open_image(path, path) as image:
        return np.asarray(image)


def read_size(path: Path) -> Size:
    """The upright width and height, from the header alone."""
    with open_image(path, path) as image:
        # The base class's method, because PNG's own decodes the whole picture in search of a late tag.
        turned = Image.Image.getexif(image).get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return image.size[::-1] if turned and image.format != "TIFF" else image.size


def as_picture(source: Any) -> Picture:
    """From a path, a PIL image, or an array (H, W) or (H, W, 1 to 4) of integers or 0 to 1 floats."""
    if isinstance(source, Picture):
        return source
    if isinstance(source, Image.Image):
        return _from_upright(ImageOps.exif_transpose(source))
    if isinstance(source, str | Path):
        return read_picture(Path(source))
    return Picture(_to_rgb(np.asarray(source)))


def _from_upright(image: Image.Image) -> Picture:
    deep = image.mode.startswith(("I", "F"))
    if image.mode == "P":
        image = image.convert("RGBA")
    pixels = _to_rgb(np.asarray(image if deep or image.mode == "RGB" else image.convert("RGB")))
    return Picture(pixels, _exif_focal(image))


def _to_rgb(pixels: Array) -> Array:
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim != 3 or not 1 <= pixels.shape[2] <= 4 or pixels.size == 0 or pixels.dtype.kind not in "uif":
        raise DepthcliError(f"A picture must be (H, W) or (H, W, 1 to 4) numbers, not {pixels.shape}.")
    check_size("The array", (pixels.shape[1], pixels.shape[0]))
    pixels = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., :1].repeat(3, axis=2)
    if pixels.dtype == np.uint8:
        return np.ascontiguousarray(pixels)
    brightest = pixels.max()
    if not (pixels.min() >= 0 and brightest <= 65535):
        raise DepthcliError("A picture's values must be finite, and run from 0 to 1, 255 or 65535.")
    white = 1 if pixels.dtype.kind == "f" and brightest < 2 else 255 if brightest < 256 else 65535
    return np.rint(np.minimum(pixels * np.float32(255 / white), 255)).astype(np.uint8)


def _exif_focal(image: Image.Image) -> float | None:
    tags, tag = image.getexif().get_ifd(ExifTags.IFD.Exif), ExifTags.Base

    def number(key: int) -> float:
        try:
            return float(tags.get(key, 0))
        except (TypeError, ValueError):
            return 0

    if (equivalent := number(tag.FocalLengthIn35mmFilm)) > 0:
        return equivalent * math.hypot(*image.size) / FILM_DIAGONAL
    # The sensor's pixel pitch holds for the size that the camera recorded; the file may be smaller.
    millimetres = {2: 25.4, 3: 10, 4: 1}.get(tags.get(tag.FocalPlaneResolutionUnit, 2), math.inf)
    recorded = max(number(tag.ExifImageWidth), number(tag.ExifImageHeight)) or max(image.size)
    focal = number(tag.FocalLength) * number(tag.FocalPlaneXResolution) / millimetres
    return focal * max(image.size) / recorded if 0 < focal < math.inf else None


def encode_image(pixels: Array, format: str = "png", **options: Any) -> bytes:
    return iio.imwrite("<bytes>", pixels, plugin="pillow", extension=f".{format}", is_batch=False, **options)


def data_url(pixels: Array) -> str:
    """A picture to embed in a page."""
    return "data:image/jpeg;base64," + base64.b64encode(encode_image(pixels, "jpeg", quality=90)).decode()
