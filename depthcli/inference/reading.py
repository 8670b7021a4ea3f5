"""From what a user gives to the arrays that a model reads."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from depthcli.errors import DepthcliError
from depthcli.fields.keys import RIGHT
from depthcli.geometry.arrays import Array
from depthcli.io.images import Photo, as_photo
from depthcli.io.pair_files import layout_of, read_stored_pair, split_pair
from depthcli.plugin.fields import field_type

ONE_VIEW = "a stereo model needs two views: give --right, or --pair if they are side by side or one over the other"


def read_inputs(
    sources: Mapping[str, Any], reads: Collection[str], pair: str | None
) -> tuple[Photo, dict[str, Array], bool]:
    """The first view, every field, and whether a file said which view is the left one."""
    source, others = sources["image"], {key: _read_field(key, one) for key, one in sources.items() if key != "image"}
    order_is_known = False
    if layout := layout_of(source, pair) if RIGHT not in others else None:
        left, others[RIGHT] = split_pair(as_photo(source).pixels, layout)
        photo = Photo(left)  # EXIF's focal length does not say which width it goes with
    elif RIGHT in reads and RIGHT not in others:
        if not (stored := isinstance(source, str | Path) and read_stored_pair(Path(source))):
            raise DepthcliError(ONE_VIEW)
        photo, others[RIGHT], order_is_known = stored[0], stored[1].pixels, True
    else:
        photo = as_photo(source)
    return photo, {"image": photo.pixels} | {key: one for key, one in others.items() if key in reads}, order_is_known


def _read_field(key: str, source: Any) -> Array:
    field = field_type(key)
    if isinstance(source, str | Path):
        return field.read(Path(source), 1)
    return field.convert(source if field.name == "image" else np.asarray(source))
