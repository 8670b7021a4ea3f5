"""Decides what becomes of a user's pair: matched as it is, mended first, or refused."""

from collections.abc import Mapping

import numpy as np

from depthcli.errors import DepthcliError
from depthcli.fields.keys import RIGHT
from depthcli.geometry.arrays import Array, size_of
from depthcli.inference.mending import Mending, mend, warn_if_inside_out
from depthcli.inference.pairs import MOVED, WITNESSES, OutOfLine, inspect_pair, row_error, shrink_for
from depthcli.inference.row_fit import RowFit, coherent
from depthcli.io.calibration import Calibration

LARGEST_MENDED_ROLL = 30
HARMLESS_OFFSET, MATCHED_SIDE = 1.0, 1280
"""Rows, at the size at which a pair is matched."""
NEGATIVE_SHARE = 0.1
CLEAR_ROW_ERROR = 0.5


def line_up(
    raw: Mapping[str, Array], views: Mapping[str, Array], calibration: Calibration | None, has_baseline: bool,
    order_is_known: bool,
) -> tuple[RowFit | None, Mending | None]:  # fmt: skip
    """The matches, and any warp of the right view. `views` are the `raw` ones after any rectification."""
    left, right = views["image"], views[RIGHT]
    if left is not raw["image"]:
        _refuse_rectified_twice(row_error(raw["image"], raw[RIGHT]), row_error(left, right))
    is_rig = calibration is not None and calibration.to_right is not None
    try:
        fit = inspect_pair(left, right)
    except OutOfLine as error:
        if is_rig:
            raise DepthcliError(
                f"The calibration does not fit this pair: after rectifying, {error.cause}. Check that left and right "
                "are not exchanged, or leave out --intrinsics for disparity without metres."
            ) from None
        if abs(error.fit.roll) > LARGEST_MENDED_ROLL:
            raise
        fit = error.fit
    else:
        # Mending loses the metres, so with a baseline a small offset is left to row alignment.
        if fit is None or is_rig or not (_has_negatives(fit) or (not has_baseline and _is_offset(fit, left))):
            if fit and not (order_is_known or has_baseline):
                warn_if_inside_out(fit.matches)
            return fit, None
    return fit, mend(left, right, fit, order_is_known)


def _refuse_rectified_twice(before: float, after: float) -> None:
    if before < CLEAR_ROW_ERROR < after and after > 2 * before:
        raise DepthcliError(
            "The pair is already rectified, and the calibration is for raw images. Give the rectified camera's "
            "fx,fy,cx,cy as --intrinsics, and --baseline."
        )


def _has_negatives(fit: RowFit) -> bool:
    return len(coherent(fit.matches[fit.disparities < -MOVED])) >= max(WITNESSES, NEGATIVE_SHARE * len(fit))


def _is_offset(fit: RowFit, image: Array) -> bool:
    rows = np.percentile(np.abs(fit.offsets), 80) * shrink_for(size_of(image))
    return bool(rows * min(1, MATCHED_SIDE / max(size_of(image))) > HARMLESS_OFFSET)
