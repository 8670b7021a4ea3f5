import os
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from depthcli.cli import parameters
from depthcli.cli.console import notice, print_json, print_table, progress, say
from depthcli.cli.launch import sharing
from depthcli.cli.tuning import keep_freed_memory
from depthcli.data.choices import choose_data
from depthcli.fields.keys import RIGHT
from depthcli.inference.formats import Style
from depthcli.kinds import Kind
from depthcli.metrics.glossary import term

if TYPE_CHECKING:
    from depthcli.evaluation.predictions import Predictions
    from depthcli.evaluation.scores import Scores
    from depthcli.inference.predictor import Predictor


def _column(scores: "Scores") -> dict[str, str]:
    cells, intervals = {}, scores.intervals
    for name, value in scores.metrics.items():
        span = ", ".join(term(name).format(end, 1) for end in intervals.get(name, ()))
        cells[name] = term(name).format(value, 1) + (span and f"  [{span}]")
    return cells


def _print_notices(results: list["Scores"]) -> None:
    for scores in results:
        if scores.empty:
            notice(f"{scores.empty} frames have no pixel to score and are left out.")
        if scores.unfamiliar:
            notice(f"{scores.model} calls {scores.unfamiliar} images only relative; they are scored like the rest.")


def _model_predictions(
    predictors: list["Predictor"], same_view: bool, guides: tuple[str, ...], video: bool, reconstruct: bool
) -> list["Predictions"]:
    from depthcli.evaluation.models import ModelPredictions  # only this needs torch

    if same_view and not all(RIGHT in predictor.card.reads for predictor in predictors):
        raise click.UsageError("--same-view needs a stereo model.")
    views = (False, True) if same_view else (False,)
    sources: list[Predictions] = [ModelPredictions(predictor, same) for predictor in predictors for same in views]
    if video or reconstruct:
        from depthcli.evaluation.sequences import Reconstructions, VideoPredictions

        sources = [VideoPredictions(p, stabilised) for p in predictors for stabilised in (False, True) if video]
        sources += [Reconstructions(predictor) for predictor in predictors if reconstruct]
    for text in guides:
        from depthcli.evaluation.guided import GuidedPredictions, Interpolation, Sampling

        sampling = Sampling.parse(text)
        sources += [*(GuidedPredictions(predictor, sampling) for predictor in predictors), Interpolation(sampling)]
    return sources


def _print_all(by_dataset: list[list["Scores"]], table: str | None, as_json: bool) -> None:
    from depthcli.report.tables import as_latex, as_markdown, headline_rows

    results = [scores for found in by_dataset for scores in found]
    if as_json:
        summaries = [scores.summary() for scores in results]
        print_json(summaries[0] | ({"results": summaries} if len(summaries) > 1 else {}))
    elif table:
        say(as_latex(results) if table == "latex" else as_markdown(results))
        for protocol in dict.fromkeys(scores.protocol for scores in results):
            notice(f"Protocol: {protocol}.")
    else:
        heading, *rows = headline_rows(results)
        print_table(heading, rows, numeric_from=2)
        for found in by_dataset:
            _print_scores(found)


def _print_scores(results: list["Scores"]) -> None:
    say()
    columns = [_column(scores) for scores in results]
    names = dict.fromkeys(name for column in columns for name in column)
    rows = [[name, *(column.get(name, "") for column in columns)] for name in names]
    print_table([results[0].data, *(s.model for s in results)], [["frames", *(s.count for s in results)], *rows])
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
@click.option(
    "--guide", "guides", multiple=True, metavar="PATTERN",
    help="Also score guided by part of the truth: points=500, holes=0.25 or low-res=8; repeatable.",
)  # fmt: skip
@click.option("--video", is_flag=True, help="On data with poses: score steadiness, with and without stabilising.")
@click.option("--reconstruct", is_flag=True, help="On data with poses: score each recording's path and surface.")
@click.option("--table", type=click.Choice(["markdown", "latex"]), help="Print only the usual scores, for a paper.")
@click.option("--csv", type=parameters.ANY_PATH, help="Write each image's scores to this file.")
@click.option("--worst", type=parameters.ANY_PATH, help="Write an image of the worst cases to this file.")
@parameters.as_json
@parameters.devices
@parameters.device
@parameters.precision
def command(
    models: tuple[str, ...], predictions: tuple[Path, ...], data: tuple[str, ...], root: tuple[Path, ...],
    split: str | None,
    align: str | None, png_scale: float | None, same_view: bool, csv: Path | None, worst: Path | None,
    guides: tuple[str, ...], video: bool, reconstruct: bool, table: str | None, devices: int,
    as_json: bool, device: str | None, precision: str | None, **options: Any,
) -> None:  # fmt: skip
    """Score models, or any tool's predictions, under the dataset's standard protocol.

    \b
    Examples:
      depthcli eval dino runs/eigen-nyu --data nyu --root ~/data/nyu
      depthcli eval dino dino-indoor --data nyu --data tum --table latex
      depthcli eval --predictions other-tool/ --data nyu --csv scores.csv --worst worst.png
    """
    if not (models or predictions):
        raise click.UsageError("Name a model, or a folder with --predictions.")
    if not models and (same_view or guides or video or reconstruct):
        raise click.UsageError(
            "--same-view needs a stereo model." if same_view else "--guide, --video and --reconstruct need a model."
        )
    if table and as_json:
        raise click.UsageError("Give --table or --json, not both.")
    Style(png_scale=png_scale)
    keep_freed_memory()
    with sharing(devices, device) if models or devices > 1 or "WORLD_SIZE" in os.environ else nullcontext() as group:
        import depthcli
        from depthcli.data.opening import open_dataset, warn_of_problems
        from depthcli.evaluation.evaluate import compare
        from depthcli.evaluation.files import FilePredictions, prediction_files
        from depthcli.report.scores import check_csv_path, write_csv, write_worst
        from depthcli.report.sheets import check_sheet_path

        for path, check in ((csv, check_csv_path), (worst, check_sheet_path)):
            if path:
                check(path)
        device, model_options = str(group.device) if group else None, parameters.given(options, parameters.MODEL)
        predictors = [depthcli.load(name, device=device, precision=precision, **model_options) for name in models]
        from_models = _model_predictions(predictors, same_view, guides, video, reconstruct) if predictors else []
        has_disparity = not predictors and prediction_files(predictions[0], Kind.DISPARITY.task)
        task = (predictors[0].kind if predictors else Kind.DISPARITY if has_disparity else Kind.DEPTH).task

        by_dataset: list[list[Scores]] = []
        for choice in choose_data(data, root, parameters.given(options, parameters.DATA), task):
            dataset = open_dataset(choice.name, choice.root, **choice.options)
            warn_of_problems(dataset.problems)
            sources = [*from_models, *(FilePredictions(folder, dataset, split, png_scale) for folder in predictions)]
            found = compare(sources, dataset, split, align, progress(), group)
            if repeats := sum(earlier[0].data.partition("#")[0] == dataset.name for earlier in by_dataset):
                for scores in found:
                    scores.data += f"#{repeats + 1}"
            if worst and not by_dataset and (not group or group.is_rank_zero):
                write_worst(worst, sources[0], found[0], dataset)
            by_dataset.append(found)
    if group and not group.is_rank_zero:
        return
    results = [scores for found in by_dataset for scores in found]
    _print_notices(results)
    _print_all(by_dataset, table, as_json)
    if csv:
        write_csv(csv, results)
