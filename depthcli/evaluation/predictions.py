"""Where the predictions to be scored come from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from depthcli.data.frames import Frame
from depthcli.geometry.arrays import Array
from depthcli.kinds import Kind
from depthcli.threads import in_threads

if TYPE_CHECKING:
    from depthcli.io.model_file import StoredModel

T = TypeVar("T")
R = TypeVar("R")


def sequences_of(frames: Iterable[Frame]) -> list[list[Frame]]:
    """Runs of frames from one folder or recording."""
    return [list(run) for _, run in groupby(frames, lambda frame: frame.name.rpartition("/")[0])]


class Predicted(NamedTuple):
    values: Array
    fields: Mapping[str, Array]
    out_of_distribution: bool
    metrics: Mapping[str, float] = {}
    """Those that only its source can measure."""


class Predictions(ABC):
    name: str
    kind: Kind
    model: "StoredModel | None" = None
    alignment: str | None = None
    """Set where the source has aligned its maps itself: how, in words."""
    is_sequential = False
    """Its frames depend on each other, so that processes share whole sequences."""

    @abstractmethod
    def read(self, frame: Frame) -> Predicted: ...

    def covers(self, frame: Frame) -> bool:
        return True

    def map(self, job: Callable[[T], R], items: Iterable[T], count: int) -> Iterator[R]:
        return in_threads(job, items)
