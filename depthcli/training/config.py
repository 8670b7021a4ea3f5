"""All the settings of a run, and their TOML form. Imports no torch, for the sake of --help."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from depthcli.data.choices import DataChoice, as_list, choose_data
from depthcli.errors import UsageError, unknown_name
from depthcli.io.files import read_toml
from depthcli.io.migrations import FORMAT_VERSION, migrate
from depthcli.kinds import Kind
from depthcli.plugin.options import Option, former_values, resolve
from depthcli.plugin.recipe import RECIPE_OPTIONS, Recipe
from depthcli.plugin.registry import registry
from depthcli.plugin.specs import ModelSpec

TABLES = ("model_options", "data_options")
MAY_CHANGE = {"epochs", "steps", "save_every", "root", "accumulate", "validate_every", "precision"}
RUN_OPTIONS = (
    Option("recipe", "default", "The named set of defaults to start from."),
    Option("init", None, "Start from this model's weights and size, at a fifth of the usual --lr.", str),
    Option("seed", 0, "Seeds the weights, the order of frames and the augmentation.", minimum=0, maximum=2**32 - 1),
    Option("save_every", 0, "Also save after this many steps, not only after each epoch.", minimum=0),
    Option(
        "precision",
        "auto",
        "auto is the fastest that is safe. int8 is for the frozen layers alone.",
        choices=("auto", "float32", "bfloat16", "int8"),
    ),
)


@dataclass(frozen=True)
class RunConfig:
    model: str
    datasets: tuple[DataChoice, ...]
    recipe_name: str
    init: str | None
    seed: int
    save_every: int
    precision: str
    recipe: Recipe
    model_options: dict[str, Any]

    @property
    def spec(self) -> ModelSpec:
        return registry().models[self.model]

    @property
    def label(self) -> str:
        return "-".join(dict.fromkeys([self.model, *(choice.name for choice in self.datasets)]))

    def _run_settings(self) -> dict[str, Any]:
        run = {o.name: self.recipe_name if o.name == "recipe" else getattr(self, o.name) for o in RUN_OPTIONS}
        return run | {option.name: getattr(self.recipe, option.name) for option in RECIPE_OPTIONS}

    def settings(self) -> dict[str, Any]:
        """What `make_config` takes to make this again."""
        first, *others = self.datasets
        data: dict[str, Any] = {"data": first.name, "root": first.root, "data_options": _without_none(first.options)}
        if others or not first.hold_out:
            data = {"data": [choice.settings() for choice in self.datasets]}
        tables = {"model_options": _without_none(self.model_options)}
        return _without_none({"model": self.model} | self._run_settings() | tables | data)

    def fixed_settings(self) -> dict[str, Any]:
        """Those that resuming may not change, by flat names."""
        found = {"model": self.model, "data": [choice.name for choice in self.datasets]} | self._run_settings()
        found |= {f"model option {name}": value for name, value in self.model_options.items()}
        for number, choice in enumerate(self.datasets, start=1):
            options = {
                "weight": choice.weight if len(self.datasets) > 1 else 1,
                "hold_out": choice.hold_out,
            } | choice.options
            found |= {f"dataset {number}'s {name}": value for name, value in options.items()}
        return {name: value for name, value in found.items() if name not in MAY_CHANGE}

    def to_toml(self) -> str:
        return tomli_w.dumps({"format": FORMAT_VERSION, **self.settings()})


def _without_none(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def recipes_of(spec: ModelSpec) -> dict[str, Recipe]:
    if spec.recipe is None:
        raise UsageError(f"{spec.name} has nothing to train.")
    return {"default": spec.recipe, **spec.other_recipes}


def read_settings(path: Path) -> dict[str, Any]:
    settings = {name.replace("-", "_"): value for name, value in read_toml(path).items()}
    saved_by_a_run = "format" in settings
    if saved_by_a_run:
        settings = former_values(RECIPE_OPTIONS) | migrate("config", settings, path)
    for table in TABLES:
        if not isinstance(settings.get(table, {}), dict):
            raise UsageError(f"{path}: {table} must be a [{table}] table.")
        settings[table] = {name.replace("-", "_"): value for name, value in settings.get(table, {}).items()}
    if saved_by_a_run and str(settings.get("model")) in registry().models:
        settings["model_options"] = (
            former_values(registry().models[settings["model"]].options) | settings["model_options"]
        )
    for entry in (settings, *as_list(settings.get("data"))):
        if isinstance(entry, dict) and isinstance(entry.get("root"), str):
            entry["root"] = str(path.parent / Path(entry["root"]).expanduser())
    return settings


def overlay(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win. Naming one of `epochs` and `steps` lifts the other's limit."""
    merged: dict[str, Any] = {table: {} for table in TABLES}
    for layer in map(_without_none, layers):
        if "data" in layer and as_list(layer["data"]) != as_list(merged.get("data", layer["data"])):
            merged |= {"root": None, "data_options": {}}
        limits = {"epochs": 0, "steps": 0} if {"epochs", "steps"} & layer.keys() else {}
        merged |= limits | layer | {table: merged[table] | dict(layer.get(table, {})) for table in TABLES}
    return _without_none(merged)


def make_config(settings: Mapping[str, Any]) -> RunConfig:
    """Checks the settings, and fills in the rest from the model's recipe."""
    if "model" not in settings:
        raise UsageError("Name the model to train.")
    spec, argument = registry().model_with_argument(str(settings["model"]))
    recipes = recipes_of(spec)
    if (name := str(settings.get("recipe", "default"))) not in recipes:
        raise unknown_name(f"{spec.name} recipe", name, recipes)
    defaults = {option.name: getattr(recipes[name], option.name) for option in RECIPE_OPTIONS}
    merged = overlay(defaults | {"model_options": recipes[name].options}, settings, {"model_options": argument})
    model_options, data_options = (merged.pop(table) for table in TABLES)
    del merged["model"]
    data, root = merged.pop("data", None), merged.pop("root", None)

    values = resolve(RUN_OPTIONS + RECIPE_OPTIONS, merged, "setting")
    recipe = Recipe(**{option.name: values.pop(option.name) for option in RECIPE_OPTIONS})
    if not (recipe.epochs or recipe.steps):
        raise UsageError("Give a positive number of epochs or steps.")
    return RunConfig(
        spec.name,
        choose_data(data, root, data_options, Kind(spec.kind).task),
        recipe_name=values.pop("recipe"),
        recipe=recipe,
        model_options=resolve(spec.options, model_options, f"option of {spec.name}"),
        **values,
    )
