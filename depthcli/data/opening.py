"""Opens a registered dataset."""

import logging
import os
from collections import Counter
from collections.abc import Iterable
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


def open_dataset(name: str, root: str | Path | None = None, **options: Any) -> Dataset:
    """Indexes a dataset; no image is read."""
    spec, owner = registry().datasets.entry(name)
    options = resolve(spec.options, options, f"option of {name}")
    open_frames, folder = spec.load_factory(), find_root(spec, root)
    dataset: Dataset = open_frames(folder, **options)
    if not dataset.frames:
        lines = [f"{folder}: found no {name} frames.", *summarise_problems(dataset.problems), spec.layout]
        raise DepthcliError("\n".join(filter(None, lines)))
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


def check_inputs(dataset: Dataset, reads: Iterable[str]) -> None:
    for key in reads:
        if not any(key in frame.sources for frame in dataset.frames):
            held = ", ".join(dataset.frames[0].sources)
            raise DepthcliError(f"The model reads the field {key!r}, and the {dataset.name} data has only {held}.")


def summarise_problems(problems: list[str]) -> list[str]:
    hidden = len(problems) - SHOWN_PROBLEMS
    return [*problems[:SHOWN_PROBLEMS], f"…and {hidden} more."] if hidden > 0 else problems


def warn_of_problems(problems: list[str]) -> None:
    for line in summarise_problems(problems):
        logging.getLogger("depthcli").warning("%s", line)
