"""The datasets that a command names, each with its own root, weight and options. Imports no numpy."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from depthcli.errors import UsageError
from depthcli.plugin.options import Option, resolve
from depthcli.plugin.registry import registry

WEIGHT, HOLD_OUT = Option("weight", 1.0, "", minimum=1e-6), Option("hold_out", True, "")


@dataclass(frozen=True)
class DataChoice:
    name: str
    root: str | None
    weight: float
    """Its share of each batch, beside the other datasets' weights."""
    hold_out: bool
    """False to train on its val split, even where the others' are held out."""
    options: dict[str, Any]
    """All of them, defaults too."""

    def settings(self) -> dict[str, Any]:
        found = {"name": self.name, "root": self.root, "weight": self.weight, "hold_out": self.hold_out, **self.options}
        return {name: value for name, value in found.items() if value is not None}


def as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def parse_entry(entry: Any) -> dict[str, Any]:
    """From a table, or from NAME or NAME:KEY=VALUE,KEY=VALUE. A value may hold commas."""
    if isinstance(entry, Mapping):
        if "name" not in entry:
            raise UsageError("Each [[data]] table needs a name.")
        return {key.replace("-", "_"): value for key, value in entry.items()}
    name, _, rest = str(entry).partition(":")
    pairs = [part.partition("=") for part in re.split(r",\s*(?=[a-z][\w-]*=)", rest) if part]
    if not all(equals for _, equals, _ in pairs):
        raise UsageError(f"{entry!r} is not NAME or NAME:KEY=VALUE,… as in folder:root=photos,weight=2.")
    return {"name": name} | {key.strip().replace("-", "_"): value for key, _, value in pairs}


def choose_data(data: Any, root: Any, shared: Mapping[str, Any], task: str | None) -> tuple[DataChoice, ...]:
    """Roots go, in order, to the datasets that lack one and need one. `shared` options go to all that take them."""
    entries, roots = [parse_entry(entry) for entry in as_list(data)], as_list(root)
    if not entries:
        raise UsageError("Name the dataset with --data.")
    specs = [registry().datasets[str(entry.pop("name"))] for entry in entries]
    rootless = [e for e, spec in zip(entries, specs, strict=True) if "root" not in e and spec.layout is not None]
    if roots and len(roots) != len(rootless) and (len(entries), len(roots), "root" in entries[0]) != (1, 1, False):
        raise UsageError(
            f"Give one --root for each dataset that needs one, in order: {len(rootless)}, not {len(roots)}."
        )
    for entry, folder in zip(rootless, roots, strict=False):
        entry["root"] = folder

    taken = {option.name for spec in specs for option in spec.options}
    choices = []
    for entry, spec in zip(entries, specs, strict=True):
        names = {option.name for option in spec.options}
        folder, weight = entry.pop("root", None), WEIGHT.convert(entry.pop("weight", 1))
        hold_out = HOLD_OUT.convert(entry.pop("hold_out", True))
        given = {name: value for name, value in shared.items() if name in names or name not in taken} | entry
        if "task" in names:
            given = {"task": task} | given
        options = resolve(spec.options, given, f"option of {spec.name}")
        choices.append(
            DataChoice(spec.name, folder and str(Path(str(folder)).expanduser().resolve()), weight, hold_out, options)
        )
    return tuple(choices)
