"""Finds the installed plugins. One that is broken is named and skipped."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Generic, TypeVar

import pluggy

from depthcli.errors import DepthcliError, UsageError, unknown_name
from depthcli.plugin import builtin, hooks
from depthcli.plugin.specs import CommandSpec, DatasetSpec, FieldSpec, ModelSpec, Spec

S = TypeVar("S", bound=Spec)


@dataclass(frozen=True)
class Owner:
    package: str
    version: str


@dataclass
class Catalogue(Generic[S]):
    what: str
    spec_type: type[S]
    entries: dict[str, list[tuple[S, Owner]]] = field(default_factory=dict)

    def __iter__(self) -> Iterator[tuple[S, Owner]]:
        return (entry for name in sorted(self.entries) for entry in self.entries[name])

    def __contains__(self, name: str) -> bool:
        return name in self.entries

    def add(self, spec: S, owner: Owner) -> None:
        self.entries.setdefault(spec.name, []).append((spec, owner))

    def clash(self, name: str) -> str | None:
        owners = " and ".join(owner.package for _, owner in self.entries[name])
        return f"The {self.what} {name!r} is provided by both {owners}." if len(self.entries[name]) > 1 else None

    def entry(self, name: str, package: str | None = None) -> tuple[S, Owner]:
        """`package` settles a clash of names, as a model file can."""
        if name not in self.entries:
            raise unknown_name(self.what, name, self.entries)
        owned = [entry for entry in self.entries[name] if entry[1].package == package]
        if not owned and (clash := self.clash(name)):
            raise DepthcliError(f"{clash} Uninstall one of them.")
        return (owned or self.entries[name])[0]

    def __getitem__(self, name: str) -> S:
        return self.entry(name)[0]


class Registry:
    def __init__(self, points: Iterable[EntryPoint]) -> None:
        self.models, self.datasets = Catalogue("model", ModelSpec), Catalogue("dataset", DatasetSpec)
        self.fields, self.commands = Catalogue("field", FieldSpec), Catalogue("command", CommandSpec)
        self.catalogues: tuple[Catalogue[Any], ...] = self.models, self.datasets, self.fields, self.commands
        self.problems: list[str] = []
        self.modules: set[str] = set()
        self.add_plugin(builtin, Owner("depthcli", ""))
        for point in points:
            self.modules.add(point.module)
            owner = Owner(point.dist.name, point.dist.version) if point.dist else Owner(point.name, "")
            try:
                self.add_plugin(point.load(), owner)
            except (Exception, SystemExit) as error:
                self.problems.append(f"The plugin {point.name!r} of {owner.package} is skipped: {error!r}")
        for catalogue in self.catalogues:
            self.problems += filter(None, map(catalogue.clash, catalogue.entries))

    def add_plugin(self, plugin: object, owner: Owner) -> None:
        # A manager of its own keeps one plugin's failure from stopping the others' hooks.
        manager = pluggy.PluginManager("depthcli")
        manager.add_hookspecs(hooks)
        manager.register(plugin)
        manager.check_pending()
        found: list[list[Spec]] = [[] for _ in self.catalogues]
        for catalogue, specs in zip(self.catalogues, found, strict=True):
            getattr(manager.hook, f"register_{catalogue.what}s")(register=specs.append)
            if not all(isinstance(spec, catalogue.spec_type) for spec in specs):
                raise TypeError(f"register_{catalogue.what}s takes {catalogue.spec_type.__name__}s")
        for catalogue, specs in zip(self.catalogues, found, strict=True):
            for spec in specs:
                catalogue.add(spec, owner)

    def model_with_argument(self, name: str) -> tuple[ModelSpec, dict[str, str]]:
        """The model called NAME or NAME:VALUE, and the option that VALUE sets."""
        name, colon, value = name.partition(":")
        spec = self.models[name]
        if colon and not spec.argument:
            raise UsageError(f"The model {name!r} takes nothing after a colon.")
        return spec, {spec.argument: value} if colon and spec.argument else {}

    def default_model(self, *inputs: str) -> str:
        """The default among the models that read just these fields."""
        fitting = ((spec, owner) for spec, owner in self.models if spec.default and set(spec.reads) == set(inputs))
        if not (defaults := [(owner.package != "depthcli", spec.name) for spec, owner in fitting]):
            raise UsageError(f"No default model that reads {' and '.join(inputs)} is installed. Name one with --model.")
        return min(defaults)[1]


@cache
def registry() -> Registry:
    found = Registry(entry_points(group="depthcli"))
    for problem in found.problems:
        logging.getLogger("depthcli").warning("%s", problem)
    return found
