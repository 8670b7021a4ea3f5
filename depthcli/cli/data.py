from pathlib import Path
from typing import Any

import click

from depthcli.cli import parameters
from depthcli.cli.console import print_json, print_table, progress, say
from depthcli.data.choices import choose_data
from depthcli.kinds import Kind
from depthcli.plugin.registry import registry

BAR_WIDTH = 40
dataset_name = click.argument("name", shell_complete=parameters.complete_datasets)


@click.group("data")
def command() -> None:
    """Check a dataset before training on it.

    \b
    Examples:
      depthcli data info folder --root my-recordings --scale 1000
      depthcli data show synthetic
    """


def _print_survey(found: dict[str, Any]) -> None:
    noun = found["kind"]
    unit = {"depth": "m", "disparity": "px"}.get(noun, "")
    print_table(["split", "frames", "scenes"], [(n, s["frames"], s["scenes"]) for n, s in found["splits"].items()], 1)
    if found["frames"] != found["frames_used"]:
        say(f"These are {found['frames_used']} of {found['frames']} frames; --stride sets how many are skipped.")
    if found["frames_read"] != found["frames_used"]:
        say(f"What follows is from {found['frames_read']} of them; --all reads every one.")
    say()
    for label, sizes in {"images": found["image_sizes"], **({noun: found[f"{noun}_sizes"]} if noun else {})}.items():
        say(f"{label:<10} {', '.join(list(sizes)[:5])}{', …' if len(sizes) > 5 else ''}")
    say(f"fields     {', '.join(found['fields'])}")
    camera = found["intrinsics"]
    say("camera     " + ("fx {:.2f}, fy {:.2f}, cx {:.2f}, cy {:.2f}".format(*camera) if camera else "not given"))
    if noun:
        say(f"valid      {found['valid_fraction']:.1%} of pixels")
    if histogram := found["histogram"]:
        (low, high), median = found[f"{noun}_range"], found[f"median_{noun}"]
        say(f"range      {low:.3g} to {high:.3g} {unit}, median {median:.3g} {unit}\n")
        for edge, share in zip(histogram["edges"], histogram["shares"], strict=False):
            say(f"{edge:>8.3g} {unit:<2} {share:>6.1%} {'#' * round(BAR_WIDTH * share / max(histogram['shares']))}")
    say(
        "\n" + "\n".join(f"Problem: {problem}" for problem in found["problems"])
        if found["problems"]
        else "\nNo problems found."
    )


@parameters.with_dataset_options
@command.command(cls=parameters.Command)
@dataset_name
@parameters.root
@click.option("--all", "everything", is_flag=True, help="Read every frame, not at most 2,000.")
@parameters.as_json
def info(name: str, root: Path | None, everything: bool, as_json: bool, **options: Any) -> None:
    """Count a dataset's frames, describe its values, and list what is wrong.

    \b
    Example:
      depthcli data info nyu --root ~/data/nyu
    """
    from depthcli.data.opening import open_dataset
    from depthcli.data.survey import survey

    dataset = open_dataset(name, root, **parameters.given(options, parameters.DATA))
    (print_json if as_json else _print_survey)(survey(dataset, None if everything else 2000, progress()))


@parameters.with_dataset_options
@command.command(cls=parameters.Command)
@dataset_name
@parameters.root
@click.option("--out", type=parameters.ANY_PATH, help="The image to write. [default: NAME.sheet.png]")
@click.option("--count", type=click.IntRange(1, 100), default=6, show_default=True, help="How many frames.")
@click.option("--split", type=click.Choice(["train", "val", "test", "all"]), default="all", show_default=True)
@click.option("--model", shell_complete=parameters.complete_models, help="Show this model's augmentation.")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
def show(
    name: str, root: Path | None, out: Path | None, count: int, split: str, model: str | None, seed: int, **options: Any
) -> None:
    """Draw colour, depth and normals of a few frames, before and after augmentation.

    \b
    Example:
      depthcli data show nyu --root ~/data/nyu --model eigen
    """
    from depthcli.data.opening import open_dataset, warn_of_problems
    from depthcli.report.data import data_sheet
    from depthcli.report.sheets import check_sheet_path, write_sheet

    spec = registry().models[model] if model else None
    out = out or Path(f"{name}.sheet.png")
    check_sheet_path(out)
    given = parameters.given(options, parameters.DATA)
    (choice,) = choose_data(name, root, given, Kind(spec.kind).task if spec else None)
    dataset = open_dataset(choice.name, choice.root, **choice.options)
    warn_of_problems(dataset.problems)
    frames = dataset.nonempty_split(split)
    write_sheet(
        out, data_sheet(dataset, frames[:: max(1, len(frames) // count)][:count], spec.recipe if spec else None, seed)
    )
    say(out)
