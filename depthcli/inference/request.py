"""What a user says about the inputs of a prediction."""

from dataclasses import dataclass
from typing import Any, Self

from depthcli.errors import UsageError, unknown_name
from depthcli.inference.formats import PAIR_LAYOUTS
from depthcli.io.calibration import Calibration, check_baseline
from depthcli.io.calibration_files import as_calibration

LONGEST_INPUT = 4096


@dataclass(frozen=True)
class Request:
    calibration: Calibration | None = None
    fov: float | None = None
    baseline: float | None = None
    size: int | None = None
    pair: str | None = None

    @classmethod
    def checked(
        cls, intrinsics: Any, right_intrinsics: Any, fov: float | None, baseline: float | None, size: int | None,
        pair: str | None,
    ) -> Self:  # fmt: skip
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
        return cls(calibration, fov, baseline, size, pair)
