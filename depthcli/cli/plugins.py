from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import click

from depthcli.cli import parameters
from depthcli.cli.console import print_json, print_table, say
from depthcli.errors import DepthcliError, Unavailable, unknown_name
from depthcli.plugin.registry import registry


@click.group("plugins")
def command() -> None:
    """List, start and check the plugins that provide models and datasets.

    \b
    Examples:
      depthcli plugins list
      depthcli plugins new my-net
    """


@command.command("list")
@parameters.as_json
def list_(as_json: bool) -> None:
    """Show every model and dataset, who provides it, and the licence of any weights.

    \b
    Example:
      depthcli plugins list --json
    """
    models = [
        {"name": s.name, "kind": s.kind, "package": owner.package, "version": owner.version, "summary": s.summary,
         "weights": bool(s.weights or s.pretrained), "licence": s.licence, "reads": s.reads, "writes": s.writes}
        for s, owner in registry().models
    ]  # fmt: skip
    datasets = [
        {"name": s.name, "package": o.package, "version": o.version, "summary": s.summary}
        for s, o in registry().datasets
    ]
    if as_json:
        print_json({"models": models, "datasets": datasets, "problems": registry().problems})
        return
    rows = [
        (m["name"], m["kind"], m["package"], m["licence"] or ("unstated" if m["weights"] else "-"), m["summary"])
        for m in models
    ]
    print_table(["model", "kind", "from", "licence of weights", ""], rows)
    say()
    print_table(["dataset", "from", ""], [(d["name"], d["package"], d["summary"]) for d in datasets])


@command.command()
@click.argument("name")
@click.option("--dataset", is_flag=True, help="Write a dataset, not a model.")
@click.option("--out", type=parameters.ANY_PATH, help="The project's folder. [default: depthcli-NAME]")
def new(name: str, dataset: bool, out: Path | None) -> None:
    """Write an installable project with a working model or dataset called NAME.

    \b
    Example:
      depthcli plugins new my-net && pip install ./depthcli-my-net
    """
    from depthcli.authoring.scaffold import new_plugin

    folder = out or Path(f"depthcli-{name}")
    new_plugin(name, folder, dataset)
    say(folder)


def _checks(names: tuple[str, ...], root: Path | None) -> Iterator[tuple[str, Callable[[], None]]]:
    from depthcli.authoring.contract import check_dataset, check_model

    models, datasets = registry().models, registry().datasets
    for name in names or [*models.entries, *datasets.entries]:
        if name.partition(":")[0] not in models and name not in datasets:
            raise unknown_name("model or dataset", name, [*models.entries, *datasets.entries])
        if name.partition(":")[0] in models:
            yield f"model {name}", partial(check_model, name)
        if name in datasets:
            yield f"dataset {name}", partial(check_dataset, name, root)


@command.command()
@click.argument("names", metavar="[NAME]...", nargs=-1, shell_complete=parameters.complete_models)
@parameters.root
def check(names: tuple[str, ...], root: Path | None) -> None:
    """Run the contract on the named models and datasets, or on all of them.

    \b
    Example:
      depthcli plugins check my-net
    """
    failed = not names and bool(registry().problems)
    for label, run in _checks(names, root):
        try:
            run()
            say(f"ok       {label}")
        except Unavailable as error:
            say(f"skipped  {label}: {str(error).splitlines()[0]}")
            failed |= bool(names)
        except DepthcliError as error:
            say(f"FAILED   {label}: {error}")
            failed = True
    if failed:
        raise SystemExit(1)
