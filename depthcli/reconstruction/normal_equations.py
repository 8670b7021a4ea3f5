"""Solves normal equations whose blocks lie near the diagonal, but for a few loops, in time linear in the frames."""

import numpy as np
from scipy.linalg import cho_solve_banded, cholesky_banded
from scipy.sparse import bsr_array, csr_array
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import LinearOperator, cg

from depthcli.geometry.arrays import Array

BAND, FACTORING = 8, 150_000
"""In frames. A wider one must hold every link, and keep its reach squared, times the frames, within the second."""
ITERATIONS, WITH_NO_BAND = 25, 250
"""At most: the first, and the second times the share of links that the band misses."""


class NormalEquations:
    """For `count` frames of `width` unknowns each, and a few that all share."""

    def __init__(self, count: int, width: int, shared: int) -> None:
        self.diagonal, self.right = np.zeros((count, width, width)), np.zeros((count, width))
        self.border, self.corner, self.shared_right = (
            np.zeros((count, width, shared)),
            np.zeros((shared, shared)),
            np.zeros(shared),
        )
        self.links: dict[tuple[int, int], Array] = {}
        """The blocks below the diagonal."""

    def add(self, frames: tuple[int, int], normal: Array, right: Array) -> None:
        """One pair's terms: the first frame's unknowns, the second's, then the shared ones. A frame of -1 is held."""
        width = self.right.shape[1]
        shared = slice(2 * width, None)
        parts = sorted(zip(frames, (slice(0, width), slice(width, 2 * width)), strict=True), key=lambda part: part[0])
        self.corner, self.shared_right = self.corner + normal[shared, shared], self.shared_right + right[shared]
        for frame, part in parts:
            if frame >= 0:
                self.diagonal[frame] += normal[part, part]
                self.right[frame] += right[part]
                self.border[frame] += normal[part, shared]
        (low, columns), (high, rows) = parts
        if low >= 0:
            self.links[high, low] = normal[rows, columns] + self.links.get((high, low), 0)

    def solve(self) -> tuple[Array, Array]:
        """By conjugate gradients, preconditioned by the band's own Cholesky factor."""
        count, width = self.right.shape
        ranks, reach, missed = self._band()
        bands, (rows, columns) = np.zeros(((reach + 1) * width, count * width), order="F"), np.indices((width, width))
        lower = rows >= columns
        bands[(rows - columns)[lower], width * ranks[:, None] + columns[lower]] = self.diagonal[:, lower]
        for (high, low), block in self.links.items():
            if abs(gap := ranks[high] - ranks[low]) <= reach:
                first = min(ranks[high], ranks[low])
                bands[abs(gap) * width + rows - columns, first * width + columns] = block if gap > 0 else block.T
        factor = cholesky_banded(bands, overwrite_ab=True, lower=True, check_finite=False), True
        border, matrix, own = self.border.reshape(count * width, -1), self._matrix(), count * width
        places = (width * ranks[:, None] + np.arange(width)).ravel()

        def solve_band(values: Array) -> Array:
            ordered = np.empty_like(values)
            ordered[places] = values
            return np.asarray(cho_solve_banded(factor, ordered, check_finite=False)[places])

        through = solve_band(border)
        schur = self.corner - border.T @ through
        if (
            np.linalg.eigvalsh(schur / np.sqrt(np.outer(*[self.corner.diagonal()] * 2)))[0] <= 0
        ):  # for want of the loops
            schur = self.corner

        def precondition(values: Array) -> Array:
            shared = np.linalg.solve(schur, values[own:] - values[:own] @ through)
            return np.append(solve_band(values[:own]) - through @ shared, shared)

        def multiply(values: Array) -> Array:
            return np.append(
                matrix @ values[:own] + border @ values[own:], values[:own] @ border + self.corner @ values[own:]
            )

        right = np.append(self.right, self.shared_right)
        operators = [LinearOperator((right.size,) * 2, apply, dtype=float) for apply in (multiply, precondition)]
        iterations = ITERATIONS + round(WITH_NO_BAND * missed)
        step, _ = cg(operators[0], right, rtol=1e-4, maxiter=iterations, M=operators[1])
        return step[:own].reshape(count, width), step[own:]

    def _band(self) -> tuple[Array, int, float]:
        """Each frame's rank, the band's reach, and the share of links beyond it.

        Frames keep their order unless reverse Cuthill-McKee's holds more links, as it does for photos in no order.
        """
        count, ends = len(self.diagonal), np.array(list(self.links), int).reshape(-1, 2).T
        graph = csr_array((np.ones(len(self.links)), ends), shape=(count, count))
        bands = []
        for ranks in (np.arange(count), reverse_cuthill_mckee(graph).argsort()):
            gaps = np.abs(ranks[ends[0]] - ranks[ends[1]])
            reach = int(gaps.max(initial=0))
            reach = reach if reach**2 * count <= FACTORING else min(reach, BAND)
            bands.append((ranks, reach, int((gaps > reach).sum()) / max(1, len(gaps))))
        return min(bands, key=lambda band: (band[2], band[1]))

    def _matrix(self) -> bsr_array:
        blocks = {(at, at): block for at, block in enumerate(self.diagonal)} | self.links
        blocks |= {(low, high): block.T for (high, low), block in self.links.items()}
        places = sorted(blocks)
        rows, columns = np.array(places).T
        starts = np.searchsorted(rows, np.arange(len(self.diagonal) + 1))
        return bsr_array((np.stack([blocks[place] for place in places]), columns, starts), shape=(self.right.size,) * 2)
