"""Where the predictions to be scored come from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from depthcli.data.frames import Frame
from depthcli.geometry.arrays import Array
from depthcli.kinds import Kind
from depthcli.threads import in_threads

if TYPE_CHECKING:
    from depthcli.io.model_file import StoredModel

T = TypeVar("T")
R = TypeVar("R")


class Predicted(NamedTuple):
    values: Array
    fields: Mapping[str, Array]
    out_of_distribution: bool


class Predictions(ABC):
    name: str
    kind: Kind
    model: "StoredModel | None" = None

    @abstractmethod
    def read(self, frame: Frame) -> Predicted: ...

    def covers(self, frame: Frame) -> bool:
        return True

    def map(self, job: Callable[[T], R], items: Iterable[T], count: int) -> Iterator[R]:
        return in_threads(job, items)
