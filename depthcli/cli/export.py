from pathlib import Path
from typing import Any

import click

from depthcli.cli import parameters
from depthcli.cli.console import notice, say


@parameters.with_prediction_options
@click.command("export", cls=parameters.Command)
@click.argument("model", shell_complete=parameters.complete_models)
@click.option("--out", required=True, type=parameters.ANY_PATH, metavar="FILE.onnx", help="The file to write.")
@click.option("--int8", is_flag=True, help="Store a transformer's weights in 8 bits: smaller and faster on a CPU.")
@click.option("--batch", is_flag=True, help="Give the inputs and outputs a first axis, for several images of one size.")
def command(model: str, out: Path, int8: bool, batch: bool, **options: Any) -> None:
    """Write a model as ONNX, with its preprocessing inside, and check it against torch.

    \b
    Example:
      depthcli export dino --out dino.onnx
    """
    from depthcli.export.onnx_file import export_onnx

    difference = export_onnx(model, out, int8=int8, batch=batch, **parameters.given(options, parameters.MODEL))
    notice(f"It agrees with torch at two sizes, to {difference:.1e} of the mean value.")
    say(out)
