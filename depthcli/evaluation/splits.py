"""Chooses frames that none of the models being scored was trained on."""

import logging
from collections.abc import Sequence
from contextlib import suppress

from depthcli.data.dataset import Dataset
from depthcli.data.frames import Frame
from depthcli.errors import UsageError
from depthcli.evaluation.predictions import Predictions

log = logging.getLogger("depthcli")


def _trained_names(dataset: Dataset, frames: list[Frame], sources: Sequence[Predictions]) -> set[str]:
    names: set[str] = set()
    identities: set[int] = set()
    for model in filter(None, (source.model for source in sources)):
        if model.trained_on is not None:
            identities.update(model.trained_on.tolist())
        elif model.card.training.get("data") == dataset.name:  # the file records only how many frames there were
            count, train = model.card.training.get("frames"), dataset.split("train")
            everything = train + dataset.split("val")
            if isinstance(count, int) and len(train) / 2 <= count <= len(everything):
                names.update(frame.name for frame in (everything if count > len(train) else train))
    for frame in frames if identities else ():
        with suppress(OSError):  # scoring names it
            if frame.identity() in identities:
                names.add(frame.name)
    return names


def choose_frames(dataset: Dataset, split: str | None, sources: Sequence[Predictions] = ()) -> tuple[str, list[Frame]]:
    """A name for the frames, and the frames. By default, the official held-out ones, or else all that are unseen."""
    official = "test" if dataset.split("test") else "val"
    name = split or (official if dataset.has_official_splits else "all")
    frames = dataset.nonempty_split(name)
    trained = _trained_names(dataset, frames, sources)
    if not (seen := [frame for frame in frames if frame.name in trained]):
        return name, frames
    if split:
        log.warning("%d of these %d frames were trained on, so the scores flatter the model.", len(seen), len(frames))
        return name, frames
    scenes, unseen = {frame.scene for frame in seen}, [frame for frame in frames if frame.name not in trained]
    # Within a single scene, only the frames that training held out are far from those that it saw.
    kept = [f for f in unseen if f.scene not in scenes] or [f for f in unseen if f.split != "train"]
    if not kept:
        raise UsageError(
            f"A model here was trained on all of this {dataset.name} data. --split {name} scores it anyway."
        )
    log.info("Leaving out %d frames of scenes that were trained on.", len(frames) - len(kept))
    return "val" if [f.name for f in kept] == [f.name for f in dataset.split("val")] else f"{name}, unseen", kept
