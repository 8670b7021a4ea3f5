"""Names for the fields of several views: `depth` is the first view's and `depth.2` the third's."""

RIGHT = "right"
"""The second view's image."""
GUIDE = "guide"
"""Sparse or coarse depth that was measured."""


def key_of(name: str, view: int) -> str:
    if view == 0:
        return name
    return RIGHT if (name, view) == ("image", 1) else f"{name}.{view}"


def split_key(key: str) -> tuple[str, int]:
    """The field's name, and the view's index."""
    name, _, view = key.partition(".")
    return ("image", 1) if key == RIGHT else (name, int(view or 0))
