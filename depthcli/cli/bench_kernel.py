import math
import os
import re
import shutil
from dataclasses import asdict

import click

from depthcli.cli import parameters
from depthcli.cli.console import notice, print_json, print_table, progress, say

MOST_PIXELS = 2**26


def _shapes(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> list[tuple[int, ...]]:
    shapes = []
    for text in texts:
        match = re.fullmatch(r"\s*(\d+)\s*[xX×,]\s*(\d+)\s*[xX×,]\s*(\d+)\s*", text)
        shape = tuple(map(int, match.groups())) if match else (0,)
        if min(shape) < 1 or min(shape[1:]) < 2 or math.prod(shape) > MOST_PIXELS:
            raise click.BadParameter(f"{text!r} is not BxHxW, with sides from 2 and at most {MOST_PIXELS:,} pixels.")
        shapes.append(shape)
    return shapes


@click.command("bench-kernel")
@click.option(
    "--shape", "shapes", multiple=True, metavar="BxHxW", callback=_shapes, help="Time this shape; repeatable."
)
@click.option("--dtype", type=click.Choice(["float32", "bfloat16", "float16"]), default="float32", show_default=True)
@click.option("--compile/--no-compile", "compiled", default=True, help="Race torch.compile too; it is slow to start.")
@parameters.device
@parameters.as_json
def command(shapes: list[tuple[int, int, int]], dtype: str, compiled: bool, device: str | None, as_json: bool) -> None:
    """Time the fused loss, forward and backward, beside eager torch, torch.compile and a copy.

    \b
    Examples:
      depthcli bench-kernel
      DEPTHCLI_KERNEL=avx2 depthcli bench-kernel --shape 8x333x211 --no-compile
    """
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # the profiler that measures memory announces itself
    import torch

    from depthcli.kernel_bench.contest import SHAPES, bench_shape
    from depthcli.ops.backend import backend, cpu_kernel
    from depthcli.ops.devices import pick_device

    chosen = pick_device(device)
    chosen = chosen if device or chosen.type in SHAPES else torch.device("cpu")
    if chosen.type not in SHAPES:
        raise click.UsageError(f"There is no native kernel to time on {chosen.type}.")
    if compiled and not shutil.which(os.environ.get("CXX", "c++")):
        notice("torch.compile is left out: it needs a C++ compiler.")
        compiled = False
    todo = shapes or SHAPES[chosen.type]
    timed = (bench_shape(shape, chosen, getattr(torch, dtype), compiled) for shape in todo)
    rows = [row for found in progress().track(timed, "Timing", len(todo)) for row in found]
    kernel = "torch" if not backend(chosen.type).library else cpu_kernel() if chosen.type == "cpu" else "cuda"
    setting = {
        "device": str(chosen),
        "kernel": kernel,
        "dtype": dtype,
        "threads": torch.get_num_threads(),
        "torch": torch.__version__,
    }
    if as_json:
        print_json(setting | {"results": [asdict(row) for row in rows]})
        return
    say(", ".join(f"{name} {value}" for name, value in setting.items()) + ". All agree with the float64 baseline loss.")
    print_table(
        ["shape", "", "ms", "GB/s", "peak B/pixel", "time ÷ depthcli's", *["ms as a graph"] * (chosen.type == "cuda")],
        [
            ("×".join(map(str, r.shape)), r.name, f"{r.milliseconds:.3f}", f"{r.gigabytes_per_second:.1f}",
             f"{r.peak_bytes_per_pixel:.1f}", f"{r.ratio:.2f}",
             *[f"{r.graph_milliseconds:.3f}" if r.graph_milliseconds else ""] * (chosen.type == "cuda"))
            for r in rows
        ],
        numeric_from=2,
    )  # fmt: skip
