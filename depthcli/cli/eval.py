from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from depthcli.cli import parameters
from depthcli.cli.console import notice, print_json, print_table, progress, say
from depthcli.cli.memory import keep_freed_memory
from depthcli.data.choices import choose_data
from depthcli.fields.keys import RIGHT
from depthcli.inference.formats import Style
from depthcli.kinds import Kind

if TYPE_CHECKING:
    from depthcli.evaluation.predictions import Predictions
    from depthcli.evaluation.scores import Scores
    from depthcli.inference.predictor import Predictor


def _column(scores: "Scores") -> dict[str, str]:
    cells, intervals = {}, scores.intervals
    for name, value in scores.metrics.items():
        style = ".2f" if name.startswith(("normal", "pixel", "ripple", "bad", "d1", "silog", "misordered")) else ".4f"
        span = ", ".join(format(end, style) for end in intervals.get(name, ()))
        cells[name] = format(value, style) + (span and f"  [{span}]")
    return cells


def _print_notices(results: list["Scores"]) -> None:
    for scores in results:
        if scores.empty:
            notice(f"{scores.empty} frames have no pixel to score and are left out.")
        if scores.unfamiliar:
            notice(f"{scores.model} calls {scores.unfamiliar} images only relative; they are scored like the rest.")


def _model_predictions(predictors: list["Predictor"], same_view: bool) -> list["Predictions"]:
    from depthcli.evaluation.models import ModelPredictions  # only this needs torch

    if same_view and not (predictors and all(RIGHT in predictor.card.reads for predictor in predictors)):
        raise click.UsageError("--same-view needs a stereo model.")
    views = (False, True) if same_view else (False,)
    return [ModelPredictions(predictor, same) for predictor in predictors for same in views]


def _print_scores(results: list["Scores"], first: bool) -> None:
    if not first:
        say()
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
@parameters.datasets(required=True)
@parameters.roots
@click.option("--split", type=click.Choice(["train", "val", "test", "all"]), help="[default: frames not trained on]")
@click.option("--align", type=click.Choice(["none", "median", "scale-shift"]), help="[default: what the kind needs]")
@click.option("--png-scale", type=float, help="Units per metre or pixel in predicted PNGs.")
@click.option("--same-view", is_flag=True, help="Also score stereo models with the left image on both sides.")
@click.option("--csv", type=parameters.ANY_PATH, help="Write each image's scores to this file.")
@click.option("--worst", type=parameters.ANY_PATH, help="Write an image of the worst cases to this file.")
@parameters.as_json
@parameters.device
@parameters.precision
def command(
    models: tuple[str, ...], predictions: tuple[Path, ...], data: tuple[str, ...], root: tuple[Path, ...],
    split: str | None,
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
    from depthcli.evaluation.evaluate import compare
    from depthcli.evaluation.files import FilePredictions, prediction_files
    from depthcli.report.scores import check_csv_path, write_csv, write_worst
    from depthcli.report.sheets import check_sheet_path

    Style(png_scale=png_scale)
    for path, check in ((csv, check_csv_path), (worst, check_sheet_path)):
        if path:
            check(path)
    keep_freed_memory()
    model_options = parameters.given(options, parameters.MODEL)
    predictors = [depthcli.load(name, device=device, precision=precision, **model_options) for name in models]
    from_models = _model_predictions(predictors, same_view) if predictors or same_view else []
    has_disparity = not predictors and prediction_files(predictions[0], Kind.DISPARITY.task)
    task = (predictors[0].kind if predictors else Kind.DISPARITY if has_disparity else Kind.DEPTH).task

    results: list[Scores] = []
    for choice in choose_data(data, root, parameters.given(options, parameters.DATA), task):
        dataset = open_dataset(choice.name, choice.root, **choice.options)
        warn_of_problems(dataset.problems)
        sources = [*from_models, *(FilePredictions(folder, dataset, split, png_scale) for folder in predictions)]
        found = compare(sources, dataset, split, align, progress())
        _print_notices(found)
        if not as_json:
            _print_scores(found, first=not results)
        if worst and not results:
            write_worst(worst, sources[0], found[0], dataset)
        results += found
    if as_json:
        summaries = [scores.summary() for scores in results]
        print_json(summaries[0] | ({"results": summaries} if len(summaries) > 1 else {}))
    if csv:
        write_csv(csv, results)
