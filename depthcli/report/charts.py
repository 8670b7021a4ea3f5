"""Training curves."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

Rows = Sequence[dict[str, Any]]
MOST_POINTS = 300
COLOURS = ("#1f6feb", "#d1570d", "#1a7f37", "#8250df", "#bf3989", "#0a7d8c", "#7d4e00", "#57606a")


def _curve(rows: Rows, split: str, name: str) -> Any:
    points = np.array([(row["step"], row[name]) for row in rows if row["split"] == split and name in row])
    groups = np.array_split(points, min(len(points), MOST_POINTS)) if len(points) else []
    return np.array([group.mean(axis=0) for group in groups]).reshape(-1, 2).T


def curve_svg(runs: Sequence[Rows], name: str) -> bytes:
    """A colour for each run: training is a thin line, and validation dots. It fits a phone at its own size."""
    figure = Figure(figsize=(3.6, 2.4))
    figure.subplots_adjust(left=0.16, right=0.96, top=0.97, bottom=0.19)
    axes = figure.add_subplot(xlabel="step")
    axes.spines[["top", "right"]].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    for index, rows in enumerate(runs):
        colour = COLOURS[index % len(COLOURS)]
        axes.plot(*_curve(rows, "train", name), color=colour, linewidth=1, alpha=0.5)
        axes.plot(*_curve(rows, "val", name), color=colour, marker="o", markersize=4)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg")
    return buffer.getvalue()
