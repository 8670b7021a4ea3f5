"""The light records that plugins register. They name their code, so that listing them imports none."""

import pkgutil
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from depthcli.errors import DepthcliError
from depthcli.kinds import Kind
from depthcli.plugin.options import Option
from depthcli.plugin.recipe import Recipe


@dataclass(frozen=True)
class Spec:
    name: str
    summary: str
    factory: str | Callable[..., Any]
    """A callable, or "module:attribute" to import it only when it is used."""
    options: tuple[Option, ...] = ()

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z0-9][a-z0-9_-]*", self.name):
            raise ValueError(f"{self.name!r} is not a name of lower-case letters, digits, - and _")

    def load_factory(self) -> Callable[..., Any]:
        if callable(self.factory):
            return self.factory
        try:
            factory: Callable[..., Any] = pkgutil.resolve_name(self.factory)
        except Exception as error:
            raise DepthcliError(f"The plugin behind {self.name!r} is broken: {self.factory}: {error!r}") from error
        return factory

    def source_files(self) -> list[Path]:
        """The code of the package that provides it."""
        module = sys.modules.get(getattr(self.load_factory(), "__module__", "").partition(".")[0])
        if folders := getattr(module, "__path__", None):
            return [path for folder in folders for path in Path(folder).rglob("*.py")]
        return [Path(file)] if (file := getattr(module, "__file__", None)) else []


@dataclass(frozen=True)
class ModelSpec(Spec):
    """`factory(**options)` returns a `depthcli.Network`."""

    kind: Kind | str = Kind.DEPTH
    """What it predicts."""
    recipe: Recipe | None = field(default_factory=Recipe)
    """None for a model that is not trained."""
    other_recipes: Mapping[str, Recipe] = field(default_factory=dict)
    weights: Path | str | None = None
    """A model file, or "hf:owner/repo" for a hub repository that holds model.safetensors."""
    pretrained: bool = False
    """The factory's network predicts as it is, with no model file."""
    licence: str | None = None
    """Of the weights."""
    default: bool = False
    """Used by `predict` when no model is named."""
    argument: str | None = None
    """The option that NAME:VALUE sets, as in hf:owner/repo."""
    reads: tuple[str, ...] = ()
    """The fields that it is given: by default "image", and for disparity "right" too."""
    writes: tuple[str, ...] = ()
    """The fields that its `Output` may hold besides the map of its kind."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kind not in tuple(Kind):
            raise ValueError(f"kind must be one of {', '.join(Kind)}, not {self.kind!r}")
        object.__setattr__(self, "kind", Kind(self.kind))
        object.__setattr__(self, "reads", tuple(dict.fromkeys(("image", *(self.reads or Kind(self.kind).reads)))))


@dataclass(frozen=True)
class DatasetSpec(Spec):
    """`factory(root, **options)` returns a `depthcli.Dataset`."""

    layout: str | None = ""
    """Where to get the data and what is expected under the root. None if it needs no files."""


@dataclass(frozen=True)
class FieldSpec(Spec):
    """`factory(name)` returns a `depthcli.Field`."""


@dataclass(frozen=True)
class CommandSpec(Spec):
    """`factory` is a `click.Command`, which becomes `depthcli NAME`."""
