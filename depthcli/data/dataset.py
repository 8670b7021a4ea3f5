"""What a dataset plugin returns: frames, and how they are scored."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import overload

from depthcli.data.frames import Frame
from depthcli.errors import DepthcliError
from depthcli.kinds import Kind
from depthcli.metrics.protocol import Crop, Protocol

SPLITS = ("train", "val", "test")


@dataclass(frozen=True)
class Dataset:
    """A sequence of frames."""

    frames: list[Frame]
    protocol: Protocol = field(default_factory=Protocol)
    problems: list[str] = field(default_factory=list)
    """What was passed over and why, each naming its file."""
    training_crop: Crop | None = None
    """Labels outside it are not trusted for training."""
    frames_before_stride: int | None = None
    scale_is_known: bool = True
    """False where the user gives the unit, so that `data info` checks it."""

    # depthcli sets the rest.
    name: str = ""
    version: str = ""
    """The plugin's version, root and options, which key the training cache."""
    has_official_splits: bool = True

    def __len__(self) -> int:
        return len(self.frames)

    def __iter__(self) -> Iterator[Frame]:
        return iter(self.frames)

    @overload
    def __getitem__(self, index: int) -> Frame: ...
    @overload
    def __getitem__(self, index: slice) -> "Dataset": ...
    def __getitem__(self, index: int | slice) -> "Frame | Dataset":
        return self.replace(frames=self.frames[index]) if isinstance(index, slice) else self.frames[index]

    @property
    def kind(self) -> Kind | None:
        """That of the first target. None for data with masks alone."""
        return next(filter(None, (frame.target_kind for frame in self.frames)), None)

    def split(self, split: str) -> list[Frame]:
        return [frame for frame in self.frames if split in ("all", frame.split)]

    def nonempty_split(self, split: str) -> list[Frame]:
        if frames := self.split(split):
            return frames
        present = ", ".join(name for name in SPLITS if self.split(name))
        raise DepthcliError(f"The {self.name} data has no {split} frames. It has: {present}.")

    def replace(self, **changes: object) -> "Dataset":
        return dataclasses.replace(self, **changes)  # type: ignore[arg-type]
