"""Whole commands and scripts, each in a new process, with only the disk's cache warm."""

import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

from depthcli.errors import DepthcliError
from depthcli.inference.loading import load
from depthcli.io.png import write_png
from depthcli.kernel_bench.timing import Call, race
from depthcli_bench.comparison import CPU, Comparison
from depthcli_bench.inputs import pair, write_photo, write_recording
from depthcli_bench.peers import saved_peer

SCRIPT = "import depthcli; depthcli.load().predict('photo.jpg')"
PIPELINE = """
import transformers
transformers.pipeline("depth-estimation", "peer")("photo.jpg")["depth"].save("depth.png")
"""
COMMANDS = (
    "--help",
    "plugins list",
    "predict left.png --right right.png",
    "data info folder --root data",
    "eval dino --data folder --root data",
    "train simple --data folder --root data --steps 1",
)


def _python(folder: Path, *arguments: str) -> None:
    environment = os.environ | {"DEPTHCLI_CACHE": str(folder / "cache"), "HF_HUB_OFFLINE": "1"}
    done = subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, check=False)
    if done.returncode:
        raise DepthcliError(f"python {shlex.join(arguments)} failed:\n{done.stderr.decode(errors='replace')[-500:]}")


def cold(folder: Path, device: torch.device) -> Iterator[Comparison]:
    load(device="cpu")  # the processes run offline, so the encoder must be there
    write_photo(folder / "photo.jpg", (640, 480))
    write_recording(folder / "data", 8)
    for name, view in zip(("left", "right"), pair((740, 500)), strict=True):
        write_png(folder / f"{name}.png", view)
    saved_peer(folder / "peer")

    python = partial(_python, folder)
    calls: dict[str, Call] = {
        f"depthcli {command}": partial(python, "-m", "depthcli", *command.split())
        for command in ("predict photo.jpg", *COMMANDS)
    }
    calls = {"a script that loads dino and predicts": partial(python, "-c", SCRIPT)} | calls
    pipeline, floor = "a transformers pipeline on Depth Anything V2 Small", "import torch"
    peers = {pipeline: partial(python, "-c", PIPELINE), floor: partial(python, "-c", floor)}
    seconds = race(calls | peers, CPU, rounds=3, warm_up=False)
    for what, peer in zip(calls, [pipeline] * 2 + [floor] * len(COMMANDS), strict=True):
        yield Comparison(what, seconds[what], peer, seconds[peer])
