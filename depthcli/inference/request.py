"""What a user says about the inputs of a prediction."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from depthcli.errors import UsageError, unknown_name
from depthcli.inference.formats import PAIR_LAYOUTS
from depthcli.io.calibration import Calibration, check_baseline
from depthcli.io.calibration_files import as_calibration

LONGEST_INPUT = 4096
FARTHEST_KNOWN = 1e6
Known = tuple[float, float, float]
"""A pixel's column and row, and its depth in metres."""


def _as_known(point: Any) -> Known:
    try:
        x, y, metres = map(float, point.split(",") if isinstance(point, str) else point)
    except (TypeError, ValueError):
        raise UsageError(f"A known point is X,Y,METRES, with points for decimals, not {point!r}.") from None
    if not (math.isfinite(x + y) and 0 < metres < FARTHEST_KNOWN):
        raise UsageError(f"A known point needs a pixel and a positive depth in metres, not {point!r}.")
    return x, y, metres


@dataclass(frozen=True)
class Request:
    calibration: Calibration | None = None
    fov: float | None = None
    baseline: float | None = None
    size: int | None = None
    pair: str | None = None
    guide_scale: float | None = None
    known: tuple[Known, ...] = ()

    @classmethod
    def checked(
        cls, intrinsics: Any = None, right_intrinsics: Any = None, fov: float | None = None,
        baseline: float | None = None, size: int | None = None, pair: str | None = None,
        guide_scale: float | None = None, known: Iterable[Any] | None = None,
    ) -> Self:  # fmt: skip
        if guide_scale is not None and not 0 < guide_scale < math.inf:
            raise UsageError(f"The guide's scale must be a positive number, not {guide_scale}.")
        points = () if known is None else tuple(map(_as_known, known))
        if intrinsics is not None and fov is not None:
            raise UsageError("Give the intrinsics or the field of view, not both.")
        if intrinsics is None and right_intrinsics is not None:
            raise UsageError("--right-intrinsics goes with --intrinsics.")
        if baseline is not None:
            check_baseline(baseline)
        if size is not None and not 1 <= size <= LONGEST_INPUT:
            raise UsageError(f"The size must be 1 to {LONGEST_INPUT} pixels, not {size}.")
        if pair is not None and pair not in PAIR_LAYOUTS:
            raise unknown_name("pair layout", pair, PAIR_LAYOUTS)
        calibration = None if intrinsics is None else as_calibration(intrinsics, right_intrinsics)
        return cls(calibration, fov, baseline, size, pair, guide_scale, points)
