from pathlib import Path
from typing import Any

import click

from depthcli.cli import parameters
from depthcli.cli.console import notice, progress, say
from depthcli.cli.memory import keep_freed_memory
from depthcli.errors import DepthcliError
from depthcli.inference.formats import DEFAULT_FORMATS, ENDINGS, parse_formats
from depthcli.plugin.registry import registry


@parameters.with_prediction_options
@click.command("predict", cls=parameters.Command)
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=parameters.ANY_PATH)
@click.option("--model", shell_complete=parameters.complete_models, help="A name, a run folder or a model file.")
@click.option("--right", type=parameters.ANY_PATH, help="The right picture of a rectified pair, or a folder of them.")
@click.option("--out", type=parameters.ANY_PATH, default="predictions", show_default=True, help="The output folder.")
@click.option(
    "--format", "formats", metavar="LIST", help=f"Any of {','.join(ENDINGS)}. [default: {','.join(DEFAULT_FORMATS)}]"
)
@click.option("--size", type=int, help="The longer side of the network's input. [default: as it was trained]")
@click.option(
    "--intrinsics", metavar="fx,fy,cx,cy|FILE", help="The camera, in pixels. [default: from EXIF, else assumed]"
)
@click.option("--fov", type=click.FloatRange(1, 150), metavar="DEG", help="The horizontal field of view.")
@click.option("--baseline", type=float, metavar="METRES", help="The distance between a pair's cameras.")
@parameters.device
@parameters.precision
def command(
    inputs: tuple[Path, ...], model: str | None, right: Path | None, out: Path, formats: str | None,
    size: int | None, intrinsics: str | None, fov: float | None, baseline: float | None, device: str | None,
    precision: str | None, **options: Any,
) -> None:  # fmt: skip
    """Predict depth for pictures, folders and videos.

    \b
    Examples:
      depthcli predict room.jpg
      depthcli predict photos/ --format npy,ply,html --fov 70
      depthcli predict walk.mp4 --model runs/dino-folder
    """
    if formats is not None:
        parse_formats(formats)
    if not any(path.exists() for path in inputs):
        raise DepthcliError(f"{inputs[0]}: there is no such file or folder")
    from depthcli.inference.files import predict_files
    from depthcli.inference.predictor import load

    keep_freed_memory()
    name = model or registry().default_model(stereo=right is not None)
    predictor = load(name, device=device, precision=precision, **parameters.given(options, parameters.MODEL))
    outcomes = predict_files(
        predictor, inputs, out, formats,
        right=right, intrinsics=intrinsics, fov=fov, baseline=baseline, size=size, progress=progress(),
    )  # fmt: skip
    failed = done = 0
    assumed_fov = None
    for outcome in outcomes:
        if outcome.error:
            failed += 1
            notice(f"Error: {outcome.error}")
            continue
        done, files, assumed_fov = done + 1, outcome.files, assumed_fov or outcome.assumed_fov
        if outcome.kind != predictor.kind:
            notice(f"{outcome.source} is unlike what {name} was trained on, so its depth is relative, not metres.")
    if assumed_fov and not predictor.stereo:
        notice(
            f"Assumed a {assumed_fov:.0f}° view where there was no EXIF focal length; --fov or --intrinsics sets it."
        )
    if done:
        say("\n".join(map(str, files)) if done == 1 else f"Wrote {done} predictions to {out}")
    if failed:
        raise SystemExit(1)
