"""Opens a registered dataset."""

import logging
import os
from collections import Counter
from pathlib import Path
from typing import Any

from depthcli.data.dataset import SPLITS, Dataset
from depthcli.data.splits import with_splits
from depthcli.errors import DepthcliError, Unavailable
from depthcli.plugin.options import resolve
from depthcli.plugin.registry import registry
from depthcli.plugin.specs import DatasetSpec

SHOWN_PROBLEMS = 5


def find_root(spec: DatasetSpec, root: str | Path | None) -> Path | None:
    if spec.layout is None:
        return None
    homes = [Path(home) for home in (os.environ.get("DEPTHCLI_DATA"), "data") if home]
    places = [Path(root).expanduser()] if root else [home / spec.name for home in homes]
    for place in places:
        if place.exists():
            return place.absolute()
    hint = "" if root else " Name its folder with --root."
    raise Unavailable(f"There is no {spec.name} data at {' or '.join(map(str, places))}.{hint}\n{spec.layout}")


def open_dataset(name: str, root: str | Path | None = None, *, stereo: bool | None = None, **options: Any) -> Dataset:
    """Indexes a dataset; no picture is read.

    `stereo` says what the data is wanted for. It sets the `task` option of datasets that have both.
    """
    spec, owner = registry().datasets.entry(name)
    if stereo is not None and any(option.name == "task" for option in spec.options):
        options = {"task": "stereo" if stereo else "depth"} | options
    options = resolve(spec.options, options, f"option of {name}")
    open_frames, folder = spec.load_factory(), find_root(spec, root)
    dataset: Dataset = open_frames(folder, **options)
    if not dataset.frames:
        lines = [f"{folder}: found no {name} frames.", *summarise_problems(dataset.problems), spec.layout]
        raise DepthcliError("\n".join(filter(None, lines)))
    if stereo is not None and stereo != dataset.stereo:
        needs, has = ("stereo pairs", "single pictures")[:: 1 if stereo else -1]
        raise DepthcliError(f"The model needs {needs}, but the {name} data has {has}.")
    if wrong := {frame.split for frame in dataset.frames} - {*SPLITS, None}:
        raise DepthcliError(f"The {name} data has a split called {wrong.pop()!r}; splits are train, val and test.")
    repeated, count = Counter(frame.name for frame in dataset.frames).most_common(1)[0]
    if count > 1:
        raise DepthcliError(f"{folder}: {count} frames are called {repeated!r}. Is the data there twice?")
    return dataset.replace(
        frames=with_splits(dataset.frames),
        name=name,
        version=repr((owner, str(folder), options)),
        has_official_splits=any(frame.split in ("val", "test") for frame in dataset.frames),
    )


def summarise_problems(problems: list[str]) -> list[str]:
    hidden = len(problems) - SHOWN_PROBLEMS
    return problems[:SHOWN_PROBLEMS] + [f"…and {hidden} more, which `depthcli data info` lists."] * (hidden > 0)


def warn_of_problems(problems: list[str]) -> None:
    for line in summarise_problems(problems):
        logging.getLogger("depthcli").warning("%s", line)
