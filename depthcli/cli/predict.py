from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from depthcli.cli import parameters
from depthcli.cli.console import listed, notice, progress, say
from depthcli.cli.launch import sharing
from depthcli.errors import DepthcliError
from depthcli.fields.keys import RIGHT
from depthcli.inference.formats import (
    DEFAULT_COLORMAP,
    DEFAULT_FORMATS,
    DEFAULT_MIN_CONFIDENCE,
    ENDINGS,
    PAIR_LAYOUTS,
    parse_formats,
)
from depthcli.plugin.registry import registry

if TYPE_CHECKING:
    from depthcli.inference.files import Outcome


def _print_notices(outcomes: list["Outcome"], model: str, max_depth: float | None, guide_scale: float | None) -> None:
    """Each thing is said once, however many inputs it holds for."""
    by_cause = defaultdict(list)
    for outcome in outcomes:
        if outcome.error:
            by_cause[outcome.error.removeprefix(f"{outcome.source}: ")].append(outcome.source)
    for cause, sources in by_cause.items():
        notice(f"Error: {listed(sources)}: {cause}")
    if unfamiliar := [outcome.source for outcome in outcomes if outcome.out_of_distribution]:
        which = f"{unfamiliar[0]} is" if len(unfamiliar) == 1 else f"{len(unfamiliar)} of {len(outcomes)} inputs are"
        uncut = ", and --max-depth does not apply" if max_depth else ""
        notice(f"{which} unlike the scenes that {model} has measured, so the depth is relative, not metres{uncut}.")
    if mended := [outcome.source for outcome in outcomes if outcome.mended]:
        notice(f"{listed(mended)}: out of line, so the right view was warped. Metres need the rig's calibration.")
    if skipped := sum(outcome.skipped for outcome in outcomes):
        notice(f"{skipped} of {len(outcomes)} inputs were done already.")
    if guide_scale is None and any(outcome.guide_scale == 1000 for outcome in outcomes):
        notice("Read the guide in millimetres; --guide-scale sets another unit.")
    assumed = (
        outcome.assumed_fov
        for outcome in outcomes
        if outcome.kind and not outcome.kind.grows_nearer and not outcome.guide_scale
    )
    if fov := next(filter(None, assumed), None):
        notice(f"Assumed a {fov:.0f}° view where there was no EXIF focal length; --fov or --intrinsics sets it.")


@parameters.with_prediction_options
@click.command("predict", cls=parameters.Command)
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=parameters.ANY_PATH)
@click.option("--model", shell_complete=parameters.complete_models, help="A name, a run folder or a model file.")
@click.option("--right", type=parameters.ANY_PATH, help="A pair's right image or video, or a folder of them.")
@click.option("--pair", type=click.Choice(PAIR_LAYOUTS), help="Each input holds both views, laid out so.")
@click.option("--out", type=parameters.ANY_PATH, default="predictions", show_default=True, help="The output folder.")
@click.option(
    "--format", "formats", metavar="LIST", help=f"Any of {','.join(ENDINGS)}. [default: {','.join(DEFAULT_FORMATS)}]"
)
@click.option("--colormap", default=DEFAULT_COLORMAP, show_default=True, metavar="NAME", help="Any of matplotlib's.")
@click.option("--png-scale", type=float, metavar="N", help="Units per metre in png16. [default: 1000, where it fits]")
@click.option("--max-depth", type=float, metavar="METRES", help="Write all that is farther as infinitely far.")
@click.option(
    "--min-confidence", type=click.FloatRange(0, 1), default=DEFAULT_MIN_CONFIDENCE, show_default=True, metavar="P",
    help="Leave less certain points out of 3-D outputs.",
)  # fmt: skip
@click.option("--size", type=int, help="The longer side of the network's input: larger for finer detail.")
@click.option("--intrinsics", metavar="fx,fy,cx,cy|FILE", help="The camera or rig. [default: from EXIF, else assumed]")
@click.option("--right-intrinsics", metavar="FILE", help="The right camera, where it has a file of its own.")
@click.option("--fov", type=click.FloatRange(1, 150), metavar="DEG", help="The horizontal field of view.")
@click.option("--baseline", type=float, metavar="METRES", help="The distance between a pair's cameras.")
@parameters.guide_options
@click.option("--known", multiple=True, metavar="X,Y,METRES", help="A pixel whose depth was measured; repeatable.")
@click.option("--resume", is_flag=True, help="Skip the inputs that an earlier run finished.")
@parameters.devices
@parameters.device
@parameters.precision
def command(
    inputs: tuple[Path, ...], model: str | None, out: Path, formats: str | None, devices: int, device: str | None,
    precision: str | None, **options: Any,
) -> None:  # fmt: skip
    """Predict depth for images, folders and videos.

    \b
    Examples:
      depthcli predict room.jpg
      depthcli predict photos/ --format npy,ply,html --fov 70
      depthcli predict room.jpg --guide room-lidar.png
      depthcli predict walk.mp4 --model runs/dino-folder
      depthcli predict left.png --right right.png --intrinsics rig.yml --format ply
    """
    if formats is not None:
        parse_formats(formats)
    if not any(path.exists() for path in inputs):
        raise DepthcliError(f"{inputs[0]}: there is no such file or folder")
    is_pair = options["right"] or options["pair"]
    name = model or registry().default_model(*(("image", RIGHT) if is_pair else ("image",)))
    settings = {key: value for key, value in options.items() if not key.startswith(parameters.MODEL)}
    with sharing(devices, device) as group:
        from depthcli.inference.files import predict_files
        from depthcli.inference.loading import load

        predictor = load(
            name, device=str(group.device), precision=precision, **parameters.given(options, parameters.MODEL)
        )
        outcomes = predict_files(predictor, inputs, out, formats, group=group, progress=progress(), **settings)
    if not group.is_rank_zero:
        return
    _print_notices(outcomes, name, options["max_depth"], options["guide_scale"])
    if done := [outcome for outcome in outcomes if not (outcome.error or outcome.skipped)]:
        say("\n".join(map(str, done[0].files)) if len(done) == 1 else f"Wrote {len(done)} predictions to {out}")
    if any(outcome.error for outcome in outcomes):
        raise SystemExit(1)
