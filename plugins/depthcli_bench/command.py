import pkgutil
import tempfile
from dataclasses import asdict
from pathlib import Path

import click

from depthcli.cli import parameters
from depthcli.cli.console import notice, print_json, print_table, progress
from depthcli.cli.tuning import keep_freed_memory
from depthcli.errors import Unavailable

BENCHMARKS = {
    "launch": "launch:cold",
    "predict": "prediction:one_image",
    "photo": "prediction:a_large_photo",
    "folder": "prediction:folders",
    "pipeline": "prediction:beside_a_pipeline",
    "video": "prediction:videos",
    "formats": "formats:formats",
    "stereo": "stereo:pairs",
    "guide": "scenes:guiding",
    "stabilise": "scenes:stabilising",
    "reconstruct": "scenes:reconstructing",
    "onnx": "prediction:exported",
    "geometry": "geometry:geometry",
    "train": "training:training",
    "read": "layouts:reading",
    "index": "layouts:indexing",
    "eval": "scoring:scoring",
}


@click.command("bench")
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
@click.option("--nyu", type=parameters.ANY_PATH, help="Time eval on this copy of NYU, in the BTS layout.")
@click.option("--walk", type=parameters.ANY_PATH, help="Time reconstruct on this folder of images.")
@parameters.device
@parameters.as_json
def command(names: tuple[str, ...], nyu: Path | None, walk: Path | None, device: str | None, as_json: bool) -> None:
    """Time features beside a peer, on rendered inputs.

    \b
    Example:
      depthcli bench predict eval
    """
    from depthcli.ops.devices import pick_device

    keep_freed_memory()
    chosen, rows = pick_device(device), []
    for name in progress().track(names or BENCHMARKS, "Timing", len(names or BENCHMARKS)):
        benchmark = pkgutil.resolve_name(f"depthcli_bench.{BENCHMARKS[name]}")
        try:
            with tempfile.TemporaryDirectory() as folder:
                rows += benchmark(
                    Path(folder), chosen, **{"eval": {"nyu": nyu}, "reconstruct": {"walk": walk}}.get(name, {})
                )
        except Unavailable as error:
            if names:
                raise
            notice(f"Left out {name}: {error}")
    if as_json:
        print_json({"device": str(chosen), "results": [asdict(row) | {"ratio": row.ratio} for row in rows]})
        return
    cells = [
        (r.what, r.peer, f"{1000 * r.seconds:.2f}", f"{1000 * r.peer_seconds:.2f}", f"{r.ratio:.2f}") for r in rows
    ]
    print_table(["depthcli", "peer", "ms", "peer's ms", "peer ÷ depthcli"], cells, numeric_from=2)
