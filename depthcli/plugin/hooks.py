"""The hooks that a plugin module may implement, in the entry-point group `depthcli`."""

from collections.abc import Callable

import pluggy

from depthcli.plugin.specs import DatasetSpec, ModelSpec

hookspec = pluggy.HookspecMarker("depthcli")
hookimpl = pluggy.HookimplMarker("depthcli")


@hookspec
def register_models(register: Callable[[ModelSpec], None]) -> None:
    """Call `register` once for each model."""


@hookspec
def register_datasets(register: Callable[[DatasetSpec], None]) -> None:
    """Call `register` once for each dataset."""
