"""From a field's name to its type."""

from depthcli.errors import DepthcliError
from depthcli.fields.base import Field
from depthcli.fields.keys import split_key
from depthcli.plugin.registry import registry


def field_type(key: str) -> Field:
    """For a field of any view."""
    spec = registry().fields[split_key(key)[0]]
    field = spec.load_factory()(spec.name)
    if not isinstance(field, Field):
        raise DepthcliError(f"The field {spec.name!r} must be a depthcli.Field, not {type(field).__name__}.")
    return field
