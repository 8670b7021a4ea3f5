"""All that is needed to predict with a network, besides its weights."""

import math
from dataclasses import dataclass, field
from typing import Any

from depthcli.kinds import Kind

LONGEST_TRAINED = 8192


@dataclass(frozen=True)
class ModelCard:
    model: str
    package: str
    """The distribution whose plugin builds the network."""
    kind: Kind
    options: dict[str, Any] = field(default_factory=dict)
    size: tuple[int, int] | None = None
    """The width and height of the images that it was trained on. None if it sees images at their own scale."""
    fov: float | None = None
    """The training camera's field of view across an image's longer side, in degrees."""
    training: dict[str, Any] = field(default_factory=dict)
    reads: tuple[str, ...] = ()
    """The fields that it is given; by default those that its kind is usually predicted from."""
    edges: str = "soft"
    """How depth edges are enlarged: "soft", "sharp", "snapped" to the image's colours, or soft and "despeckled"."""
    ood_threshold: float = 0.4
    """An image whose descriptor has a lower cosine to the nearest training ones is out of distribution."""
    exportable: bool = True
    """False if part of `forward` runs outside torch."""

    def __post_init__(self) -> None:
        """Raises ValueError, since a card can come from a damaged or edited file."""
        types = {"model": str, "package": str, "options": dict, "training": dict}
        checks = {name: isinstance(getattr(self, name), expected) for name, expected in types.items()} | {
            "kind": self.kind in tuple(Kind),
            "size": self.size is None or (_is_list_of(self.size, int) and len(self.size) == 2
                                          and 1 <= min(self.size) <= max(self.size) <= LONGEST_TRAINED),
            "fov": self.fov is None or (_is_number(self.fov) and 0 < self.fov < 180),
            "edges": self.edges in ("soft", "sharp", "snapped", "despeckled"),
            "reads": _is_list_of(self.reads, str),
            "ood_threshold": _is_number(self.ood_threshold),
        }  # fmt: skip
        for name, fits in checks.items():
            if not fits:
                raise ValueError(f"its {name} cannot be {getattr(self, name)!r:.80}")
        kind = Kind(self.kind)
        object.__setattr__(self, "kind", kind)
        object.__setattr__(self, "size", self.size and tuple(self.size))
        object.__setattr__(self, "reads", tuple(self.reads or kind.reads))


def _is_list_of(values: object, expected: type) -> bool:
    return isinstance(values, list | tuple) and all(isinstance(value, expected) for value in values)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)
