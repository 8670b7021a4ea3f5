from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from depthcli.cli import parameters
from depthcli.cli.console import notice, print_json, print_table, progress, say
from depthcli.cli.memory import keep_freed_memory

if TYPE_CHECKING:
    from depthcli.evaluation.scores import Scores


def _column(scores: "Scores") -> dict[str, str]:
    cells, intervals = {}, scores.intervals
    for name, value in scores.metrics.items():
        style = ".2f" if name.startswith(("normal", "pixel", "ripple", "bad", "d1", "silog")) else ".4f"
        span = ", ".join(format(end, style) for end in intervals.get(name, ()))
        cells[name] = format(value, style) + (span and f"  [{span}]")
    return cells


def _print_scores(results: list["Scores"]) -> None:
    columns = [_column(scores) for scores in results]
    names = dict.fromkeys(name for column in columns for name in column)
    rows = [[name, *(column.get(name, "") for column in columns)] for name in names]
    print_table(["", *(s.model for s in results)], [["frames", *(s.count for s in results)], *rows])
    say()
    for protocol in dict.fromkeys(scores.protocol for scores in results):
        users = [scores.model for scores in results if scores.protocol == protocol]
        say(f"Protocol{'' if len(users) == len(results) else ' of ' + ', '.join(users)}: {protocol}.")
    if any("[" in cell for column in columns for cell in column.values()):
        say("In brackets: 95% intervals, by resampling scenes.")


@parameters.with_dataset_options
@parameters.with_prediction_options
@click.command("eval", cls=parameters.Command)
@click.argument("models", metavar="[MODEL]...", nargs=-1, shell_complete=parameters.complete_models)
@click.option(
    "--predictions", multiple=True, type=parameters.ANY_PATH, help="A folder of <image stem>.<kind>.npy or .png."
)
@click.option("--data", required=True, shell_complete=parameters.complete_datasets, help="The dataset.")
@parameters.root
@click.option("--split", type=click.Choice(["train", "val", "test", "all"]), help="[default: the held-out frames]")
@click.option("--align", type=click.Choice(["none", "median", "scale-shift"]), help="[default: what the kind needs]")
@click.option(
    "--png-scale", type=click.FloatRange(0, min_open=True), help="Units per metre or pixel in predicted PNGs."
)
@click.option("--same-view", is_flag=True, help="Also score stereo models with the left picture on both sides.")
@click.option("--csv", type=parameters.ANY_PATH, help="Write each picture's scores to this file.")
@click.option("--worst", type=parameters.ANY_PATH, help="Write a picture of the worst cases to this file.")
@parameters.as_json
@parameters.device
@parameters.precision
def command(
    models: tuple[str, ...], predictions: tuple[Path, ...], data: str, root: Path | None, split: str | None,
    align: str | None, png_scale: float | None, same_view: bool, csv: Path | None, worst: Path | None,
    as_json: bool, device: str | None, precision: str | None, **options: Any,
) -> None:  # fmt: skip
    """Score models, or any tool's predictions, under the dataset's standard protocol.

    \b
    Examples:
      depthcli eval dino runs/eigen-nyu --data nyu --root ~/data/nyu
      depthcli eval --predictions other-tool/ --data nyu --csv scores.csv --worst worst.png
    """
    if not (models or predictions):
        raise click.UsageError("Name a model, or a folder with --predictions.")
    import depthcli
    from depthcli.data.opening import open_dataset, warn_of_problems
    from depthcli.evaluation.evaluate import compare, default_split
    from depthcli.evaluation.sources import FileSource, ModelSource, Source, holds_disparity
    from depthcli.report.scores import write_csv, write_worst

    keep_freed_memory()
    model_options = parameters.given(options, parameters.MODEL)
    predictors = [depthcli.load(name, device=device, precision=precision, **model_options) for name in models]
    stereo = predictors[0].stereo if predictors else holds_disparity(predictions[0])
    if same_view and not (predictors and stereo):
        raise click.UsageError("--same-view needs a stereo model.")
    dataset = open_dataset(data, root, stereo=stereo, **parameters.given(options, parameters.DATA))
    warn_of_problems(dataset.problems)
    split = split or default_split(dataset, predictors)
    sources: list[Source] = [ModelSource(p, same) for p in predictors for same in (False, True)[: 1 + same_view]]
    sources += [FileSource(folder, dataset, dataset.nonempty_split(split), png_scale) for folder in predictions]

    results = compare(sources, dataset, split, align, progress())
    for scores in results:
        if scores.empty:
            notice(f"{scores.empty} frames have no pixel to score and are left out.")
        if scores.unfamiliar:
            notice(f"{scores.model} calls {scores.unfamiliar} pictures only relative; they are scored like the rest.")
    if as_json:
        summaries = [scores.summary() for scores in results]
        print_json(summaries[0] | ({"results": summaries} if len(summaries) > 1 else {}))
    else:
        _print_scores(results)
    if csv:
        write_csv(csv, results)
    if worst:
        write_worst(worst, sources[0], results[0], dataset)
