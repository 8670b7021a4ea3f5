"""Options that several commands share, and those that plugins declare."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

from depthcli.plugin.options import Option
from depthcli.plugin.registry import Catalogue, registry

MODEL, DATA = "model__", "data__"
"""Prefixes of the keyword arguments that carry plugins' options."""
ONCE = {"root", "model", "right", "guide", "poses", "formats", "config", "split", "init"}
"""Options that a user may take for lists. Others may be repeated, to override an alias."""
METAVARS = {int: "N", float: "X", str: "TEXT", tuple: "WxH"}

ANY_PATH = click.Path(path_type=Path, readable=False)
device = click.option("--device", help="cpu, cuda, cuda:N or mps. [default: the best one present]")
precision = click.option(
    "--precision", type=click.Choice(["auto", "float32", "bfloat16", "int8"]), help="[default: the fastest safe one]"
)
devices = click.option(
    "--devices",
    type=click.IntRange(1, 256),
    default=1,
    metavar="N",
    help="Share the work among this many GPUs or CPU processes.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
ROOT_HELP = "The dataset's folder. [default: $DEPTHCLI_DATA/NAME, then ./data/NAME]"
root = click.option("--root", type=ANY_PATH, help=ROOT_HELP)
roots = click.option("--root", multiple=True, type=ANY_PATH, help=f"Once for each dataset. {ROOT_HELP}")


def guide_options(command: Callable[..., None]) -> Callable[..., None]:
    text = "A sensor's depth, registered to the image; a folder of them pairs by name."
    scale = "Its units per metre. [default: 1000 for integers, 1 for floats]"
    command = click.option("--guide-scale", type=float, metavar="N", help=scale)(command)
    return click.option("--guide", type=ANY_PATH, metavar="FILE|FOLDER", help=text)(command)


def complete_models(ctx: click.Context, param: click.Parameter, start: str) -> list[CompletionItem]:
    names = [
        CompletionItem(spec.name, help=spec.summary) for spec, _ in registry().models if spec.name.startswith(start)
    ]
    return names or [CompletionItem(start, type="file")]


def complete_datasets(ctx: click.Context, param: click.Parameter, start: str) -> list[CompletionItem]:
    return [
        CompletionItem(spec.name, help=spec.summary) for spec, _ in registry().datasets if spec.name.startswith(start)
    ]


def datasets(required: bool) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        "--data", multiple=True, required=required, metavar="NAME[:KEY=VALUE,…]", shell_complete=complete_datasets,
        help="A dataset, with any root, weight and options of its own; repeatable.",
    )  # fmt: skip


def to_click(option: Option, prefix: str = "", section: str = "Options") -> click.Option:
    """Its value is None unless the user gives it. The library converts and checks it."""
    flag = option.name.replace("_", "-")
    default = "x".join(map(str, option.default)) if isinstance(option.default, tuple) else option.default
    text = option.help + (
        "" if default is None else f" [default: {str(default).lower() if option.value_type is bool else default}]"
    )
    if option.value_type is bool:
        return Sectioned([f"--{flag}/--no-{flag}", prefix + option.name], section, default=None, help=text)
    metavar = "|".join(option.choices) or METAVARS[option.value_type]
    choices = [CompletionItem(choice) for choice in option.choices]

    def complete(ctx: click.Context, param: click.Parameter, start: str) -> list[CompletionItem]:
        return [choice for choice in choices if choice.value.startswith(start)] or [CompletionItem(start, type="file")]

    return Sectioned([f"--{flag}", prefix + option.name], section, metavar=metavar, help=text, shell_complete=complete)


class Sectioned(click.Option):
    def __init__(self, declarations: list[str], section: str, **settings: Any) -> None:
        super().__init__(declarations, **settings)
        self.section = section


class Command(click.Command):
    """Lists its options under headings, and refuses a repeat where click would drop all but the last."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:
            for parameter, count in Counter(self.make_parser(ctx).parse_args(list(args))[2]).items():
                if (
                    count > 1
                    and isinstance(parameter, click.Option)
                    and parameter.name in ONCE
                    and not parameter.multiple
                ):
                    raise click.UsageError(f"{parameter.opts[0]} can be given only once.", ctx)
        return super().parse_args(ctx, args)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                sections.setdefault(getattr(parameter, "section", "Options"), []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)


def add_options(command: click.Command, options: Iterable[Option], prefix: str, section: str) -> None:
    """An option whose flag is taken can still be set in TOML or from Python."""
    taken = {flag for parameter in command.params for flag in parameter.opts}
    made = (to_click(option, prefix, section) for option in options if option.help)
    command.params += [parameter for parameter in made if taken.isdisjoint(parameter.opts)]


def _merged(catalogue: Catalogue[Any], wanted: Callable[[Option], bool]) -> list[Option]:
    """One option for each name, saying which plugins take it."""
    owners: dict[str, list[tuple[str, Option]]] = {}
    for spec, _ in catalogue:
        for option in filter(wanted, spec.options):
            owners.setdefault(option.name, []).append((spec.name, option))
    merged = []
    for entries in owners.values():
        first = entries[0][1]
        default = first.default if all(option.default == first.default for _, option in entries) else None
        text = f"{', '.join(name for name, _ in entries)}: {first.help}"
        merged.append(replace(first, help=text, default=default, type=first.value_type))
    return merged


def with_dataset_options(command: click.Command) -> click.Command:
    add_options(command, _merged(registry().datasets, lambda option: True), DATA, "Dataset options")
    return command


def with_prediction_options(command: click.Command) -> click.Command:
    add_options(command, _merged(registry().models, lambda option: option.at_prediction), MODEL, "Model options")
    return command


def given(arguments: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    return {name.removeprefix(prefix): v for name, v in arguments.items() if name.startswith(prefix) and v is not None}
