"""The hooks that a plugin module may implement, in the entry-point group `depthcli`."""

from collections.abc import Callable

import pluggy

from depthcli.plugin.specs import CommandSpec, DatasetSpec, FieldSpec, ModelSpec

hookspec = pluggy.HookspecMarker("depthcli")
hookimpl = pluggy.HookimplMarker("depthcli")


@hookspec
def register_models(register: Callable[[ModelSpec], None]) -> None:
    """Call `register` once for each model."""


@hookspec
def register_datasets(register: Callable[[DatasetSpec], None]) -> None:
    """Call `register` once for each dataset."""


@hookspec
def register_fields(register: Callable[[FieldSpec], None]) -> None:
    """Call `register` once for each new field that frames may hold."""


@hookspec
def register_commands(register: Callable[[CommandSpec], None]) -> None:
    """Call `register` once for each command."""
