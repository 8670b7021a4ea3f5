"""Registers the core's own fields, as a plugin would."""

from collections.abc import Callable

from depthcli.kinds import Kind
from depthcli.plugin.hooks import hookimpl
from depthcli.plugin.specs import FieldSpec

FIELDS = (
    ("image", "Colour.", "image:ImageField"),
    ("depth", "Depth in metres.", "depth:DepthField"),
    ("relative", Kind.RELATIVE.unit.capitalize() + ".", "depth:DepthField"),
    ("inverse", Kind.INVERSE.unit.capitalize() + ".", "inverse:InverseField"),
    ("disparity", "Pixels to the left in the next view.", "disparity:DisparityField"),
    ("normals", "Unit surface normals.", "normals:NormalsField"),
    ("confidence", "The chance that a prediction is right.", "base:Field"),
    ("sky", "A mask of what is infinitely far.", "masks:MaskField"),
    ("foreground", "A mask of a photo's subject.", "masks:MaskField"),
    ("visible", "A mask of what the next view sees too.", "masks:VisibleField"),
)


@hookimpl
def register_fields(register: Callable[[FieldSpec], None]) -> None:
    for name, summary, factory in FIELDS:
        register(FieldSpec(name, summary, f"depthcli.fields.{factory}"))
