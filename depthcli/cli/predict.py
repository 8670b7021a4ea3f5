from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from depthcli.cli import parameters
from depthcli.cli.console import notice, progress, say
from depthcli.cli.memory import keep_freed_memory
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

NAMED = 5


def _listed(paths: list[Path]) -> str:
    shown = ", ".join(map(str, paths[:NAMED]))
    return f"{shown} and {len(paths) - NAMED} more" if len(paths) > NAMED else shown


def _print_notices(outcomes: list["Outcome"], model: str, max_depth: float | None) -> None:
    """Each thing is said once, however many inputs it holds for."""
    by_cause = defaultdict(list)
    for outcome in outcomes:
        if outcome.error:
            by_cause[outcome.error.removeprefix(f"{outcome.source}: ")].append(outcome.source)
    for cause, sources in by_cause.items():
        notice(f"Error: {_listed(sources)}: {cause}")
    if unfamiliar := [outcome.source for outcome in outcomes if outcome.out_of_distribution]:
        which = f"{unfamiliar[0]} is" if len(unfamiliar) == 1 else f"{len(unfamiliar)} of {len(outcomes)} inputs are"
        uncut = ", and --max-depth does not apply" if max_depth else ""
        notice(f"{which} unlike the scenes that {model} has measured, so the depth is relative, not metres{uncut}.")
    if mended := [outcome.source for outcome in outcomes if outcome.mended]:
        notice(f"{_listed(mended)}: out of line, so the right view was warped. Metres need the rig's calibration.")
    assumed = (outcome.assumed_fov for outcome in outcomes if outcome.kind and not outcome.kind.grows_nearer)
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
@parameters.device
@parameters.precision
def command(
    inputs: tuple[Path, ...], model: str | None, right: Path | None, out: Path, formats: str | None,
    size: int | None, intrinsics: str | None, fov: float | None, baseline: float | None, device: str | None,
    precision: str | None, colormap: str, png_scale: float | None, max_depth: float | None, pair: str | None,
    right_intrinsics: str | None, min_confidence: float, **options: Any,
) -> None:  # fmt: skip
    """Predict depth for images, folders and videos.

    \b
    Examples:
      depthcli predict room.jpg
      depthcli predict photos/ --format npy,ply,html --fov 70
      depthcli predict walk.mp4 --model runs/dino-folder
      depthcli predict left.png --right right.png --intrinsics rig.yml --format ply
    """
    if formats is not None:
        parse_formats(formats)
    if not any(path.exists() for path in inputs):
        raise DepthcliError(f"{inputs[0]}: there is no such file or folder")
    from depthcli.inference.files import predict_files
    from depthcli.inference.loading import load

    keep_freed_memory()
    name = model or registry().default_model(*(("image", RIGHT) if right or pair else ("image",)))
    predictor = load(name, device=device, precision=precision, **parameters.given(options, parameters.MODEL))
    outcomes = predict_files(
        predictor, inputs, out, formats,
        right=right, intrinsics=intrinsics, fov=fov, baseline=baseline, size=size, colormap=colormap,
        png_scale=png_scale, max_depth=max_depth, pair=pair, right_intrinsics=right_intrinsics,
        min_confidence=min_confidence, progress=progress(),
    )  # fmt: skip
    _print_notices(outcomes, name, max_depth)
    if done := [outcome for outcome in outcomes if not outcome.error]:
        say("\n".join(map(str, done[0].files)) if len(done) == 1 else f"Wrote {len(done)} predictions to {out}")
    if len(done) < len(outcomes):
        raise SystemExit(1)
