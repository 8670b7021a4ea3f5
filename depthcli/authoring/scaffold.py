"""Writes a new plugin project."""

import re
from pathlib import Path
from string import Template

from depthcli.errors import DepthcliError, UsageError
from depthcli.plugin.registry import registry

TEMPLATES = Path(__file__).parent / "templates"


def new_plugin(name: str, folder: Path, dataset: bool = False) -> None:
    what = "dataset" if dataset else "model"
    if not re.fullmatch(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*", name):
        raise UsageError(f"{name!r} cannot be a name. Use lower-case letters, digits and hyphens, like my-net.")
    module = f"depthcli_{name.replace('-', '_')}"
    if name in (registry().datasets if dataset else registry().models) or module in registry().modules:
        raise UsageError(f"The name {name!r} is taken by an installed plugin.")
    if folder.exists() and any(folder.iterdir()):
        raise DepthcliError(f"{folder} is not empty, and nothing in it will be overwritten.")

    usage = (
        f"train simple --data {name} --root path/to/data" if dataset else f"train {name} --data synthetic --epochs 2"
    )
    words = {"name": name, "module": module, "what": what, "usage": usage, "Name": re.sub(r"[-_]", "", name.title())}
    for template in (*(TEMPLATES / "common").iterdir(), *(TEMPLATES / what).iterdir()):
        below = "" if template.parent.name == "common" else "tests" if template.name.startswith("test_") else module
        path = folder / below / template.stem
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(Template(template.read_text("utf-8")).substitute(words), encoding="utf-8")
