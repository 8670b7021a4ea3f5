"""Both views of a stereo pair from one file: side by side, one over the other, MPO or spatial HEIC."""

import re
from pathlib import Path

from PIL import Image

from depthcli.errors import DepthcliError
from depthcli.geometry.arrays import Array
from depthcli.io.images import Photo, as_photo, check_size, open_image

USUAL_LAYOUTS = {".jps": "cross-eyed", ".pns": "cross-eyed"}
MP_ENTRIES = 0xB002
STEREO_GROUP = re.compile(rb"\0\0\0\x1cster.{8}\0\0\0\x02(.{4})(.{4})", re.DOTALL)
"""HEIF's box that gives the left image's number, then the right one's."""
HEIF_HEAD = 2**20


def layout_of(source: object, given: str | None) -> str | None:
    return given or (USUAL_LAYOUTS.get(Path(source).suffix.lower()) if isinstance(source, str | Path) else None)


def split_pair(pixels: Array, layout: str) -> tuple[Array, Array]:
    """An odd row or column in the middle is left out."""
    half = pixels.shape[0 if layout == "top-bottom" else 1] // 2
    if not half:
        raise DepthcliError(f"The image is too small to be a {layout} pair.")
    first, second = (pixels[:half], pixels[-half:]) if layout == "top-bottom" else (pixels[:, :half], pixels[:, -half:])
    left, right = (second, first) if layout == "cross-eyed" else (first, second)
    return left.copy(), right.copy()


def read_stored_pair(path: Path) -> tuple[Photo, Photo] | None:
    """None for a file that holds one view."""
    with open_image(path, path) as image:
        photos = []
        for index in _mpo_views(image) if image.format == "MPO" else _heif_views(image, path):
            image.seek(index)
            check_size(path, image.size)
            photos.append(as_photo(image))
    return (photos[0], photos[1]) if photos else None


def _mpo_views(image: Image.Image) -> list[int]:
    """An ordinary photo may be an MPO too, with a preview or a gain map for its second image."""
    entries = getattr(image, "mpinfo", {}).get(MP_ENTRIES, ())
    views = [index for index, entry in enumerate(entries) if "Disparity" in entry["Attribute"]["MPType"]]
    return views[:2] if len(views) > 1 else []


def _heif_views(image: Image.Image, path: Path) -> list[int]:
    """Images come in the order of their numbers. A third one is the photo that plain viewers show."""
    count = getattr(image, "n_frames", 1)
    if image.format != "HEIF" or count not in (2, 3):
        return []
    with path.open("rb") as file:
        group = STEREO_GROUP.search(file.read(HEIF_HEAD))
    views = [index for index in range(count) if count == 2 or index != image.tell()]
    return [] if group is None else views if group[1] < group[2] else views[::-1]
