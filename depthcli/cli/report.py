from pathlib import Path

import click

from depthcli.cli import parameters
from depthcli.cli.console import say
from depthcli.io.run_folder import RunFolder


@click.command("report")
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=parameters.ANY_PATH)
@click.option("--out", type=parameters.ANY_PATH, help="The page. [default: the run's own, or comparison.html]")
def command(runs: tuple[Path, ...], out: Path | None) -> None:
    """Write one offline page with the curves, scores and samples of runs.

    \b
    Example:
      depthcli report runs/simple-nyu runs/eigen-nyu
    """
    from depthcli.report.runs import check_report_path, write_report

    folders = [RunFolder(run) for run in runs]
    page = out or (folders[0].report if len(folders) == 1 else Path("comparison.html"))
    check_report_path(page)
    write_report(folders, page)
    say(page)
