"""The focal length in EXIF, where it describes a camera that can exist."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from PIL import ExifTags, Image

from depthcli.geometry.arrays import Size

Tags = Mapping[int, Any]
Tag = ExifTags.Base


class SensorFormat(NamedTuple):
    """In millimetres, along the longer side."""

    shortest: float
    longest: float
    coarsest_pitch: float


# Shrinking a photo and rewriting its width implies a smaller sensor with the same pixel pitch. Such a sensor falls
# between the formats, or has larger pixels than small sensors do. The large formats allow cameras' own small JPEGs.
SENSOR_FORMATS = (
    SensorFormat(4.4, 10.0, 0.0029),  # phones and compacts
    SensorFormat(12.7, 13.4, 0.0030),  # 1-inch
    SensorFormat(17.2, 17.5, 0.0048),  # Four Thirds
    SensorFormat(18.6, 19.0, 0.0044),  # 1.5-inch
    SensorFormat(22.1, 23.9, 0.06),  # APS-C
    SensorFormat(27.6, 29.3, 0.0085),  # APS-H
    SensorFormat(35.5, 37.2, 0.06),  # full frame
    SensorFormat(43.5, 54.5, 0.0095),  # medium format
)
FILM_DIAGONAL = math.hypot(36, 24)
WIDEST_LENS, LONGEST_LENS = 9, 3000
"""As 35 mm equivalents."""
LEAST_CROP_FACTOR, MOST_CROP_FACTOR = 0.5, 100
"""From beyond medium format to a phone's digital zoom."""
PANORAMA_ASPECT = 2.5
UNIT_MILLIMETRES = {2: 25.4, 3: 10, 4: 1, 5: 0.001}
RESOLUTION_TAGS = (Tag.FocalPlaneXResolution, Tag.FocalPlaneYResolution)


def exif_focal(exif: Image.Exif, size: Size) -> float | None:
    """In the pixels of an image of this size."""
    tags = exif.get_ifd(ExifTags.IFD.Exif)
    long, short = max(size), min(size)
    recorded = _recorded_sides(tags, long, short)
    if _same_shape(recorded, (long, short)):
        scale = long / recorded[0]
    elif set(recorded) & set(size) and long <= recorded[0] and short <= recorded[1]:
        scale = 1  # cropped along one side
    else:
        return None  # cropped, and perhaps resized too
    if recorded[0] > PANORAMA_ASPECT * recorded[1]:
        return None
    diagonal = math.hypot(*recorded)
    for focal in (_equivalent(tags) * diagonal / FILM_DIAGONAL, _from_focal_plane(tags, recorded[0])):
        if WIDEST_LENS <= round(focal * FILM_DIAGONAL / diagonal) <= LONGEST_LENS:
            return focal * scale
    return None


def _recorded_sides(tags: Tags, long: int, short: int) -> tuple[float, float]:
    """The longer and shorter side of the image that the camera saved."""
    # Canon writes each resolution as pixels × 1000 over thousandths of an inch, which outlives a rewritten width.
    across, down = (getattr(tags.get(key), "numerator", 0) for key in RESOLUTION_TAGS)
    if across > down > 0 and across % 1000 == down % 1000 == 0 and _same_shape((across, down), (long, short)):
        return across / 1000, down / 1000
    stated = _positive(tags, Tag.ExifImageWidth), _positive(tags, Tag.ExifImageHeight)
    return (max(stated), min(stated)) if all(stated) else (long, short)


def _same_shape(first: tuple[float, float], second: tuple[float, float]) -> bool:
    return math.isclose(first[0] * second[1], first[1] * second[0], rel_tol=0.02)


def _equivalent(tags: Tags) -> float:
    """The 35 mm equivalent, or zero if no sensor gives it with this lens."""
    equivalent, lens = _positive(tags, Tag.FocalLengthIn35mmFilm), _positive(tags, Tag.FocalLength)
    return equivalent if not lens or LEAST_CROP_FACTOR <= equivalent / lens <= MOST_CROP_FACTOR else 0


def _from_focal_plane(tags: Tags, long: float) -> float:
    """In recorded pixels, or zero if there is no such sensor."""
    resolution = _positive(tags, Tag.FocalPlaneXResolution)
    if not resolution:
        return 0
    pitch = UNIT_MILLIMETRES.get(int(_positive(tags, Tag.FocalPlaneResolutionUnit)) or 2, 0) / resolution
    if any(s.shortest <= long * pitch <= s.longest and pitch <= s.coarsest_pitch for s in SENSOR_FORMATS):
        return _positive(tags, Tag.FocalLength) / pitch
    return 0


def _positive(tags: Tags, key: int) -> float:
    """Zero for a tag that is absent or malformed."""
    try:
        value = float(tags.get(key, 0))
    except (TypeError, ValueError):
        return 0
    return value if 0 < value < math.inf else 0
