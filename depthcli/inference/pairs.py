"""Accepts a stereo pair whose rows are seen to agree, and otherwise says what is wrong with it."""

import math

import numpy as np

from depthcli.errors import DepthcliError
from depthcli.geometry.arrays import Array, Size, size_of
from depthcli.inference.correspondences import local_contrast, match_keypoints, match_patches, shrunk_grey
from depthcli.inference.row_fit import RowFit, coherent, fit_rows

MOST_PIXELS = 200_000
"""Images are shrunk to this. Lengths below are in shrunk pixels, unless they say otherwise."""
SHORTEST_SEARCHED, SHORTEST_JUDGED = 24, 100
"""Sides. Between the two, a pair is refused only on evidence against it."""
FEW_PATCHES, MANY_PATCHES = 72, 600
FEWEST_TO_ACCEPT, FEWEST_TO_BE_SURE, WITNESSES = 8, 12, 3
"""Inliers. Unrelated images have up to six."""
MOST = 0.7
"""The share of matches that must be inliers, and that must keep their order."""
KEYPOINT_ROWS = 1.5
LARGEST_OFFSET = 3.3
"""Rows of the full image. Real rectified pairs are off by one or two."""
LARGEST_ROLL, STANDARD_ERRORS, NOTICEABLE_ROWS = 0.6, 4, 2
"""Degrees. A roll counts only if it is also many times its standard error, and parts the matches' rows."""
STILL, MOVED = 0.2, 1.5
"""Disparities: what compression leaves of none at all, and what it never makes of it."""
BLANK_DEVIATION = 3
RECTIFY = "Rectify both images with the rig's calibration."
SWAPPED = "The pair looks swapped: things lie further right in the right image. Exchange the two."
SAME = "The two images show the same view, so they hold no depth. Give the second camera's image as the right one."


class OutOfLine(DepthcliError):
    """The views match, but not as those of a rectified pair do."""

    def __init__(self, cause: str, fit: RowFit, message: str | None = None) -> None:
        super().__init__(message or f"The pair is not rectified: {cause}. {RECTIFY}")
        self.cause, self.fit = cause, fit


def shrink_for(size: Size) -> int:
    return math.ceil(math.sqrt(size[0] * size[1] / MOST_PIXELS))


def shrunk_contrasts(left: Array, right: Array) -> tuple[Array, Array]:
    shrink = shrink_for(size_of(left))
    return local_contrast(shrunk_grey(left, shrink)), local_contrast(shrunk_grey(right, shrink))


def parallax_of(fit: RowFit | None, size: Size) -> float:
    """A disparity that several clear matches reach, as a share of the width; zero if there are too few."""
    return 0 if fit is None else max(0, float(np.sort(fit.disparities)[-WITNESSES]) * shrink_for(size) / size[0])


def inspect_pair(left: Array, right: Array) -> RowFit | None:
    """The matches that show the rows to agree. None for a small pair with no evidence either way."""
    if left.shape != right.shape:
        sizes = ["{}×{}".format(*size_of(image)) for image in (left, right)]
        raise DepthcliError(f"The left image is {sizes[0]} and the right is {sizes[1]}; they must be equal.")
    shrink = shrink_for(size_of(left))
    if min(size_of(left)) // shrink < SHORTEST_SEARCHED:
        return None
    return _agreement(shrunk_grey(left, shrink), shrunk_grey(right, shrink), shrink)


def row_error(left: Array, right: Array) -> float:
    """The median by which matches miss their rows, once shrunk. Infinite if too few are found."""
    shrink = shrink_for(size_of(left))
    if left.shape != right.shape or min(size_of(left)) // shrink < SHORTEST_SEARCHED:
        return math.inf
    matches = match_patches(*shrunk_contrasts(left, right), 2 * FEW_PATCHES)
    errors = np.abs(matches[:, 0, 1] - matches[:, 1, 1])
    return float(np.median(errors)) if len(errors) >= 2 * FEWEST_TO_BE_SURE else math.inf


def _agreement(left: Array, right: Array, shrink: int) -> RowFit | None:
    """Searches ever more widely, so that a good pair is cheap."""
    contrasts = local_contrast(left), local_contrast(right)
    matches = match_patches(*contrasts, FEW_PATCHES)
    if _is_plainly_good(near := fit_rows(matches), len(matches), shrink):
        return near
    matches = coherent(match_patches(*contrasts, MANY_PATCHES))
    near = fit_rows(matches)
    if len(near) >= 2 * FEWEST_TO_BE_SURE and _is_plainly_good(near, len(matches), shrink):
        return near
    fit = _diagnose(*contrasts, near, shrink)
    if fit is None:
        _refuse_unmatched(left, right)
    return fit


def _diagnose(left: Array, right: Array, near: RowFit, shrink: int) -> RowFit | None:
    """Believes the explanation with most matches: the patches' `near` their rows, or keypoints' anywhere."""
    far, mirrored = (fit_rows(match_keypoints(left, view), KEYPOINT_ROWS) for view in (right, np.fliplr(right)))
    if len(mirrored) >= max(FEWEST_TO_BE_SURE, 1.5 * len(near), 1.5 * len(far)):
        how = "mirrored" if abs(mirrored.roll) < 90 else "flipped upside down"
        raise DepthcliError(f"One image is {how} against the other. Flip it back.")
    fit = max(near, far, key=len)
    if len(fit) < FEWEST_TO_ACCEPT:
        return None
    if len(near) >= FEWEST_TO_BE_SURE and not (_misalignment(fit, shrink) or _misalignment(near, shrink)):
        fit = near  # keypoints' disparities are too rough to tell a still view
    fault = _fault(fit, shrink)
    if fault and len(fit) >= FEWEST_TO_BE_SURE:
        raise fault
    return fit if not fault and fit.concordance > MOST else None


def _fault(fit: RowFit, shrink: int) -> DepthcliError | None:
    return _misalignment(fit, shrink) or (DepthcliError(SAME) if _is_still(fit) else _swap(fit))


def _is_plainly_good(fit: RowFit, matches: int, shrink: int) -> bool:
    return (
        len(fit) >= max(FEWEST_TO_BE_SURE, MOST * matches)
        and fit.concordance > MOST
        and abs(fit.roll) + fit.roll_error < LARGEST_ROLL
        and not _fault(fit, shrink)
    )


def _is_still(fit: RowFit) -> bool:
    """A distant scene is still too, but for the few things in front of it."""
    moves, jitter = np.abs(fit.disparities), np.abs(fit.residuals)
    return bool(
        abs(np.median(fit.disparities)) < STILL
        and np.percentile(moves, 90) < STILL + 3 * np.percentile(jitter, 90)
        and len(coherent(fit.matches[moves > MOVED])) < WITNESSES
    )


def _swap(fit: RowFit) -> OutOfLine | None:
    """Distant things do not move, so they have no say."""
    backward, forward = (int(np.count_nonzero(sign * fit.disparities > MOVED / 2)) for sign in (-1, 1))
    if backward >= max(WITNESSES, 3 * forward) and np.median(fit.disparities) < STILL:
        return OutOfLine("things lie further right in the right image", fit, SWAPPED)
    return None


def _misalignment(fit: RowFit, shrink: int) -> DepthcliError | None:
    offsets, roll = fit.offsets * shrink, abs(fit.roll)
    is_rolled = roll > max(LARGEST_ROLL, STANDARD_ERRORS * fit.roll_error) and np.ptp(offsets) > NOTICEABLE_ROWS
    usual, large = abs(np.median(offsets)), np.percentile(np.abs(offsets), 80)
    is_offset, apart = usual > large / 2, f"its rows are about {usual:.0f} pixels apart vertically"
    if is_rolled and roll > 170:
        return DepthcliError("One image is upside down against the other. Turn it by 180 degrees.")
    if is_rolled:
        turn = "anticlockwise" if fit.roll > 0 else "clockwise"
        cause = f"the right image is rolled {roll:.1f} degrees {turn} against the left"
        if is_offset and usual > LARGEST_OFFSET:
            cause += f", and {apart}"
    elif large <= LARGEST_OFFSET:
        return None
    elif is_offset:
        cause = apart
    elif abs(fit.zoom - 1) > math.radians(roll):
        cause = f"things are {fit.zoom:.3f} times as large in the right image, so rows are {large:.0f} pixels apart"
    else:
        cause = f"a roll of {roll:.2f} degrees puts its rows {large:.0f} pixels apart at the sides"
    return OutOfLine(cause, fit)


def _refuse_unmatched(left: Array, right: Array) -> None:
    blank = [side for side, grey in (("left", left), ("right", right)) if grey.std() < BLANK_DEVIATION]
    is_judged = min(left.shape) >= SHORTEST_JUDGED
    if len(blank) == 1:
        raise DepthcliError(f"The {blank[0]} image is blank, so nothing can be matched. Check its camera and file.")
    if blank and is_judged:
        raise DepthcliError("Both images are blank, so nothing can be matched. Check the cameras and the files.")
    if not blank and np.array_equal(left, right):
        raise DepthcliError(SAME)
    if is_judged:
        raise DepthcliError(
            "The two images have too little in common: they show different scenes, or one with no texture. "
            "Check that they are the left and right views of one moment."
        )
