"""The time before any work starts: launching, and indexing a large dataset."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

from depthcli.bench.comparison import Comparison, write_recording
from depthcli.bench.timing import Call, race
from depthcli.data.opening import open_dataset

CPU = torch.device("cpu")
FRAMES_PER_SCENE = 500


def launching(folder: Path, device: torch.device) -> Iterator[Comparison]:
    def python(*arguments: str) -> None:
        subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)

    commands = "--help", "plugins list"
    calls = {command: partial(python, "-m", "depthcli", *command.split()) for command in commands}
    seconds = race(calls | {"torch": partial(python, "-c", "import torch")}, CPU)
    for command in commands:
        yield Comparison(f"depthcli {command}", seconds[command], "import torch", seconds["torch"])


def write_listing(root: Path, count: int) -> Path:
    """Indexing opens one depth file of a recording, so the others can be empty."""
    write_recording(root, 1)
    for index in range(1, count):
        for part, suffix in (("images", "jpg"), ("depth", "png")):
            scene = root / part / str(index // FRAMES_PER_SCENE)
            scene.mkdir(exist_ok=True)
            (scene / f"{index}.{suffix}").touch()
    return root


def _list_files(root: Path) -> list[Path]:
    return sorted(root.rglob("*"))


def indexing(folder: Path, device: torch.device) -> Iterator[Comparison]:
    for count in (10_000, 100_000):
        root = write_listing(folder / str(count), count)
        calls: dict[str, Call] = {"ours": partial(open_dataset, "folder", root), "list": partial(_list_files, root)}
        seconds = race(calls, CPU, rounds=3, warm_up=False)
        yield Comparison(f"indexing {count:,} frames", seconds["ours"], "a sorted list of their files", seconds["list"])
