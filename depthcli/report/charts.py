"""Training curves."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

Rows = Sequence[dict[str, Any]]
MOST_POINTS = 300
COLOURS = ("#1f6feb", "#d1570d", "#1a7f37", "#8250df", "#bf3989", "#0a7d8c", "#7d4e00", "#57606a")


def _curve(rows: Rows, split: str, name: str) -> Any:
    points = np.array([(row["step"], row[name]) for row in rows if row["split"] == split and name in row])
    groups = np.array_split(points, min(len(points), MOST_POINTS)) if len(points) else []
    return np.array([group.mean(axis=0) for group in groups]).reshape(-1, 2).T


def curves_svg(runs: Sequence[Rows], names: Sequence[str]) -> bytes:
    """A panel for each name, and a colour for each run: training thin, validation dotted."""
    columns = min(3, len(names))
    lines = -(-len(names) // columns)
    figure = Figure(figsize=(4.2 * columns, 2.9 * lines))
    figure.subplots_adjust(left=0.06, right=0.99, top=1 - 0.1 / lines, bottom=0.17 / lines, hspace=0.45, wspace=0.22)
    for place, name in enumerate(names, start=1):
        axes = figure.add_subplot(lines, columns, place, xlabel="step")
        axes.set_title(name, parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
        for index, rows in enumerate(runs):
            colour = COLOURS[index % len(COLOURS)]
            axes.plot(*_curve(rows, "train", name), color=colour, linewidth=1, alpha=0.5)
            axes.plot(*_curve(rows, "val", name), color=colour, marker="o", markersize=3)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg")
    return buffer.getvalue()
