from collections import defaultdict
from pathlib import Path
from typing import Any

import click

from depthcli.cli import parameters
from depthcli.cli.console import INTERRUPTED, listed, notice, progress, say
from depthcli.cli.tuning import keep_freed_memory
from depthcli.errors import DepthcliError


@click.command("reconstruct", cls=parameters.Command)
@click.argument("source", metavar="VIDEO|FOLDER", type=parameters.ANY_PATH)
@click.option("--out", type=parameters.ANY_PATH, help="The scene's folder. [default: scenes/NAME]")
@click.option("--intrinsics", metavar="fx,fy,cx,cy|FILE", help="The camera. [default: the focal length is estimated]")
@click.option("--fov", type=click.FloatRange(1, 150), metavar="DEG", help="The horizontal field of view.")
@click.option("--poses", type=parameters.ANY_PATH, help="A COLMAP model, transforms.json or TUM trajectory, to keep.")
@parameters.guide_options
@click.option("--model", shell_complete=parameters.complete_models, help="A name, a run folder or a model file.")
@parameters.device
@parameters.precision
def command(source: Path, model: str | None, device: str | None, precision: str | None, **settings: Any) -> None:
    """Turn a walk through a scene into camera poses, depth and one mesh.

    \b
    Examples:
      depthcli reconstruct walk.mp4
      depthcli reconstruct photos/ --poses colmap/sparse
      depthcli reconstruct colour/ --guide depth/ --intrinsics camera.txt
    """
    if not source.exists():
        raise DepthcliError(f"{source}: there is no such file or folder")
    keep_freed_memory()
    import depthcli

    try:
        predictor = depthcli.load(model, device=device, precision=precision)
        scene = depthcli.reconstruct(source, model=predictor, progress=progress(), **settings)
    except KeyboardInterrupt:
        notice("Stopped. The same command goes on from here.")
        raise SystemExit(INTERRUPTED) from None
    by_cause = defaultdict(list)
    for name, cause in scene.unplaced.items():
        by_cause[cause].append(name)
    for cause, names in by_cause.items():
        notice(f"Left out {listed(names)}: {cause}.")
    unit = "in metres" if scene.kind == "depth" else "up to scale, not in metres"
    notice(f"Placed {scene.record['placed']} of {scene.record['frames']} frames, {unit}.")
    say(scene.folder / "scene.html")
