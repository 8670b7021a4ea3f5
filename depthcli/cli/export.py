from pathlib import Path
from typing import Any

import click

from depthcli.cli import parameters
from depthcli.cli.console import notice, say


@parameters.with_prediction_options
@click.command("export", cls=parameters.Command)
@click.argument("model", shell_complete=parameters.complete_models)
@click.option("--out", required=True, type=parameters.ANY_PATH, metavar="FILE.onnx", help="The file to write.")
def command(model: str, out: Path, **options: Any) -> None:
    """Write a model as ONNX, with its preprocessing inside, and check it against torch.

    \b
    Example:
      depthcli export dino --out dino.onnx
    """
    from depthcli.export.onnx_file import export_onnx

    difference = export_onnx(model, out, **parameters.given(options, parameters.MODEL))
    notice(f"It agrees with torch at two sizes, to {difference:.1e} of the mean value.")
    say(out)
