import os
import shlex
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from depthcli.cli import parameters
from depthcli.cli.console import INTERRUPTED, is_rank_zero, notice, progress, say
from depthcli.cli.launch import as_rank_zero
from depthcli.cli.tuning import keep_freed_memory
from depthcli.io.run_folder import RunFolder
from depthcli.plugin.recipe import RECIPE_OPTIONS
from depthcli.plugin.registry import registry
from depthcli.text import printable
from depthcli.training.config import RUN_OPTIONS, read_settings, recipes_of


def _train(model: str, **arguments: Any) -> None:
    from depthcli.training.runs import train

    keep_freed_memory()
    settings: dict[str, Any] = {
        name: None if value == () else value for name, value in arguments.items() if "__" not in name
    }
    model_options, data_options = (parameters.given(arguments, p) for p in (parameters.MODEL, parameters.DATA))
    run = train(model, progress=progress(), model_options=model_options, data_options=data_options, **settings)
    if not is_rank_zero():
        return
    if not run.finished:
        notice(f"Stopped and saved. Go on with: depthcli train --resume --out {shlex.quote(str(run.folder))}")
        raise SystemExit(INTERRUPTED)
    say(run.folder)


def _command_for(model: str) -> click.Command:
    spec, _ = registry().model_with_argument(model)
    recipes = recipes_of(spec)

    @click.command(printable(model), cls=parameters.Command, short_help=spec.summary)
    @parameters.datasets(required=False)
    @parameters.roots
    @click.option("--out", type=parameters.ANY_PATH, help="The run folder. [default: a new one under ./runs]")
    @click.option("--config", type=parameters.ANY_PATH, help="A TOML file of settings, which options override.")
    @click.option("--resume", is_flag=True, help="Go on from the run folder's last checkpoint.")
    @click.option("--devices", type=click.IntRange(1), default=1, metavar="N", help="Train on this many devices.")
    @parameters.device
    def command(devices: int, **arguments: Any) -> None:
        with as_rank_zero(devices) if devices > 1 and "WORLD_SIZE" not in os.environ else nullcontext():
            _train(model, **arguments)

    command.help = f"{spec.summary}\n\n\b\nExample:\n  depthcli train {printable(model)} --data synthetic --epochs 2"
    recipe = recipes["default"]
    run_options = [replace(o, choices=tuple(recipes)) if o.name == "recipe" else o for o in RUN_OPTIONS]
    recipe_options = [replace(o, default=getattr(recipe, o.name), type=o.value_type) for o in RECIPE_OPTIONS]
    parameters.add_options(command, run_options, "", "Options")
    parameters.add_options(command, recipe_options, "", "Recipe")
    parameters.add_options(command, spec.options, parameters.MODEL, "Model options")
    return parameters.with_dataset_options(command)


@click.command(add_help_option=False, context_settings={"ignore_unknown_options": True, "allow_extra_args": True})
@click.option("--config", type=Path)
@click.option("--out", type=Path)
def _peek(**_: object) -> None:
    """Finds the file that names the model, when the command line does not."""


class Models(click.Group):
    """A subcommand for each model, so that its help shows its own options and defaults."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(
            {spec.name for spec, _ in registry().models if spec.recipe and not registry().models.clash(spec.name)}
        )

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if ctx.resilient_parsing and cmd_name.partition(":")[0] not in self.list_commands(ctx):
            return None
        return _command_for(cmd_name)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        return name and printable(name), command, rest  # the name is shown in usage lines

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0].startswith("-") and args[0] not in ctx.help_option_names and not ctx.resilient_parsing:
            found = _peek.make_context("train", list(args)).params
            config = found["config"] or ("--resume" in args and found["out"] and RunFolder(found["out"]).config)
            if not config or "model" not in (settings := read_settings(config)):
                raise click.UsageError("Name the model first: depthcli train MODEL --data NAME", ctx)
            args = [str(settings["model"]), *args]
        return super().parse_args(ctx, args)


@click.group("train", cls=Models, subcommand_metavar="MODEL --data NAME [OPTIONS]", options_metavar="")
def command() -> None:
    """Train a model on a dataset. `depthcli train MODEL --help` lists its options.

    \b
    Examples:
      depthcli train eigen --data scannet --root ~/data/scannet
      depthcli train dino --data folder --root my-recordings --init dino
      depthcli train --resume --out runs/eigen-scannet
    """
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")  # its advice on unused weights is not for users
