"""Typed settings, given on the command line, in TOML or from Python."""

import builtins
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from depthcli.errors import UsageError, unknown_name

TYPE_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text", tuple: "WIDTHxHEIGHT"}


@dataclass(frozen=True)
class Option:
    """A setting of a model or dataset. Option("max_depth", 10.0, "...") becomes `--max-depth`."""

    name: str
    default: Any
    help: str
    """Empty for one that recipes and model files set, and users do not."""
    type: builtins.type | None = None
    """bool, int, float, str, or tuple for a size. Needed only when the default is None."""
    choices: tuple[str, ...] = ()
    minimum: float | None = None
    maximum: float | None = None
    at_prediction: bool = False
    """Also offered by predict and eval, where it overrides the value in the model file."""
    formerly: Any = None
    """For an option added after a release: its value for model files and runs that were saved without it."""

    def __post_init__(self) -> None:
        if self.value_type not in TYPE_NAMES or not re.fullmatch(r"[a-z][a-z0-9_]*", self.name):
            raise TypeError(f"Option {self.name!r} needs a snake_case name and a bool, int, float or str type")

    @property
    def value_type(self) -> builtins.type:
        return self.type or type(self.default)

    def convert(self, given: Any) -> Any:
        if given is None and self.default is None:
            return None
        try:
            value = _parse(self.value_type, given)
        except (ValueError, TypeError, KeyError):
            raise UsageError(f"{self.name} must be {TYPE_NAMES[self.value_type]}, not {given!r}.") from None
        if self.choices and value not in self.choices:
            raise UsageError(f"{self.name} must be one of {', '.join(self.choices)}, not {given!r}.")
        if self.minimum is not None and value < self.minimum:
            raise UsageError(f"{self.name} must be at least {self.minimum:g}, not {given}.")
        if self.maximum is not None and value > self.maximum:
            raise UsageError(f"{self.name} must be at most {self.maximum:g}, not {given}.")
        return value


def _parse(kind: type, given: Any) -> Any:
    if kind is bool:
        return {"true": True, "false": False}[str(given).lower()]
    if kind is tuple:
        width, height = (int(str(side)) for side in (re.split("[x×,]", given) if isinstance(given, str) else given))
        if not 1 <= min(width, height) <= max(width, height) <= 8192:
            raise ValueError
        return width, height
    if isinstance(given, bool | list | dict | None):
        raise TypeError
    value = kind(str(given))
    if kind is float and not math.isfinite(value):
        raise ValueError
    return value


def resolve(options: Iterable[Option], given: Mapping[str, Any], what: str) -> dict[str, Any]:
    """Every option's value: the given one, converted and checked, or else its default."""
    by_name = {option.name: option for option in options}
    for name in given.keys() - by_name.keys():
        raise unknown_name(what, name, by_name)
    return {name: o.convert(given[name]) if name in given else o.default for name, o in by_name.items()}


def former_values(options: Iterable[Option]) -> dict[str, Any]:
    return {option.name: option.formerly for option in options if option.formerly is not None}
