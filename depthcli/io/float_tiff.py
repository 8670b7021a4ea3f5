"""TIFFs of floats, which Pillow opens only in 32-bit grey."""

from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from depthcli.geometry.arrays import Array

SIGNATURES = (b"II*\0", b"MM\0*")
FLOAT_SAMPLES, SEPARATE_PLANES = 3, 2


def float_tiff_tags(source: Path | bytes) -> Image.Exif | None:
    """The tags of a TIFF of floats; None for any other file."""
    with BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
        if file.read(4) not in SIGNATURES:
            return None
        file.seek(0)
        tags = Image.Exif()
        tags.load_from_fp(file)
        if FLOAT_SAMPLES not in np.ravel(tags.get(ExifTags.Base.SampleFormat, ())):
            return None
        # Tags are read on demand, which needs the file open.
        tags.get_ifd(ExifTags.IFD.Exif)
        list(tags.values())
        return tags


def decode_float_tiff(source: Path | bytes, tags: Image.Exif) -> Array:
    """Upright, with its channels in RGBA order."""
    import cv2

    if not np.isin(tags.get(ExifTags.Base.BitsPerSample, 0), (32, 64)).all():
        raise ValueError("its floats are not of 32 or 64 bits. Save it with 32")
    planar = tags.get(ExifTags.Base.PlanarConfiguration) == SEPARATE_PLANES
    if planar and tags.get(ExifTags.Base.SamplesPerPixel, 1) > 1:  # OpenCV scrambles these without an error.
        raise ValueError("its floats are in separate colour planes. Save it with interleaved channels")
    data = source if isinstance(source, bytes) else source.read_bytes()
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None or pixels.dtype.kind != "f":
        raise ValueError("it is damaged")
    return pixels[..., [2, 1, 0, 3][: pixels.shape[2]]] if pixels.ndim == 3 else pixels
