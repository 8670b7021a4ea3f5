"""A run's saved state, and whether a run may go on from it."""

import json
from dataclasses import asdict, dataclass
from typing import Any

from torch import Tensor

from depthcli.errors import DepthcliError, UsageError
from depthcli.io.files import reading
from depthcli.io.model_file import read_tensors, write_tensors
from depthcli.io.run_folder import RunFolder


@dataclass(frozen=True)
class Checkpoint:
    """What is saved beside the learner's tensors."""

    step: int
    metrics_bytes: int
    """How much of the metrics file belongs to it."""
    frames: int
    settings: dict[str, Any] | None
    """Those that resuming may not change."""
    data: str | None
    """A digest of the frames' names, scales and cameras."""

    def check_continues(self, now: "Checkpoint", total: int, folder: RunFolder) -> None:
        if self.settings is not None and now.settings is not None:
            check_same_settings(self.settings, now.settings, folder)
        advice = f"To go on with the changed data, start a new run with --init {folder.path}."
        if self.frames != now.frames:
            raise DepthcliError(
                f"{folder.path}: it was trained on {self.frames} frames, and there are now {now.frames}. {advice}"
            )
        if self.data not in (None, now.data):
            raise DepthcliError(f"{folder.path}: its frames' names, scale, range or camera have changed. {advice}")
        if total < self.step:
            raise UsageError(f"{folder.path} has already taken {self.step} steps, so it cannot end at step {total}.")


def check_same_settings(before: dict[str, Any], now: dict[str, Any], folder: RunFolder) -> None:
    """A setting that only `now` has is newer than the run."""
    before, now = json.loads(json.dumps([before, now]))  # so that tuples equal lists
    for name, value in before.items():
        if now.get(name) != value:
            raise UsageError(
                f"{folder.path} was started with {name} = {value!r}; it cannot resume with {now.get(name)!r}."
            )


def write_checkpoint(folder: RunFolder, checkpoint: Checkpoint, tensors: dict[str, Tensor]) -> None:
    write_tensors(folder.state, tensors, asdict(checkpoint))
    folder.saving_first.unlink(missing_ok=True)


def read_checkpoint(folder: RunFolder) -> tuple[Checkpoint, dict[str, Tensor]] | None:
    if not folder.state.exists():
        return None
    tensors, header = read_tensors(folder.state, "state")
    with reading(folder.state, "a run's state"):
        counts = (header.get(name) for name in ("step", "metrics_bytes", "frames"))
        if not all(type(count) is int and count >= 0 for count in counts) or not isinstance(
            header["settings"], dict | None
        ):
            raise ValueError("it does not say how far a run has got")
        return Checkpoint(**header), tensors
