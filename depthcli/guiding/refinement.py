"""A small U-Net looks over a filled map beside its image, and moves each pixel towards the surface that it lies on.

Propagation judges each pixel alone; this sees whole outlines. It too sees only differences of log depth.
"""

from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from depthcli.geometry.arrays import Array, size_of
from depthcli.guiding.preparing import Prepared
from depthcli.guiding.propagation import squashed, trained
from depthcli.guiding.readings import Readings, cells_of, grid_size
from depthcli.guiding.shrinking import shrunk_image, thinned_map
from depthcli.ops.convolution import convolve

WEIGHTS = Path(__file__).with_name("refinement.safetensors")
CELLS = 320 * 240
STEPS, CUES = 7, 16
"""Each step leads from the filled map to another guess at a pixel's depth."""
WIDTHS = (32, 48, 64, 64)
MULTIPLE = 2 ** len(WIDTHS)


def describe(image: Array, filled: Array, predicted: Array, measured: Array) -> tuple[Tensor, Tensor]:
    """(STEPS, h, w) and (CUES, h, w). Depths are logarithms, and `measured` is NaN between the readings."""
    unread = np.isnan(measured)
    distance, nearest = cv2.distanceTransformWithLabels(
        unread.view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    reading, error = (
        np.append(np.float32(0), values[~unread]).take(nearest.astype(np.intp))
        for values in (measured, measured - predicted)
    )
    extremes = [find(filled, np.ones((side, side), np.uint8)) for side in (5, 15) for find in (cv2.erode, cv2.dilate)]
    steps = torch.from_numpy(np.stack([*extremes, predicted + error, reading, cv2.blur(filled, (5, 5))]) - filled)
    red, green, blue = np.log(image.transpose(2, 0, 1) / np.float32(255) + 0.03)
    contrasts = [green - cv2.blur(green, (side, side)) for side in (5, 21)]
    others = [
        predicted - filled, predicted - cv2.blur(predicted, (7, 7)), contrasts[0] / 3, contrasts[1] / 4,
        (red - green) / 3, (blue - green) / 3,
    ]  # fmt: skip
    plain = [green / 2 + 0.5, 4 / (1 + distance) - 1, np.log1p(distance) - 1.7]
    return steps, torch.cat(
        [squashed(steps), squashed(torch.from_numpy(np.stack(others))), torch.tensor(np.stack(plain))]
    )


class Refinement(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        finer, coarser = WIDTHS[:-1], WIDTHS[1:]
        self.shrinks = nn.ModuleList(
            [nn.Conv2d(CUES, WIDTHS[0], 2, 2), *(nn.Conv2d(a, b, 2, 2) for a, b in zip(finer, coarser, strict=True))]
        )
        self.downs = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for width in WIDTHS)
        self.grows = nn.ModuleList(nn.ConvTranspose2d(b, a, 2, 2) for a, b in zip(finer, coarser, strict=True))
        self.ups = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for width in finer)
        self.last = nn.Conv2d(WIDTHS[0], 4 * (STEPS + 1), 1)

    def forward(self, cues: Tensor) -> Tensor:
        """From (B, CUES, h, w) to (B, 1 + STEPS, h, w) logits: for staying put, and for the share of each step."""
        height, width = cues.shape[2:]
        x, skips = pad(cues, (0, -width % MULTIPLE, 0, -height % MULTIPLE), "replicate"), []
        for shrink, down in zip(self.shrinks, self.downs, strict=True):
            x = convolve(shrink, x, relu=True)
            skips.append(x := convolve(down, x, x, relu=True))
        for grow, up, skip in reversed(list(zip(self.grows, self.ups, skips, strict=False))):
            x = convolve(grow, x, skip, relu=True)
            x = convolve(up, x, x, relu=True)
        return convolve(self.last, x, shuffle=2)[..., :height, :width]


def on_grid(image: Array, filled: Array, found: Prepared) -> list[Array]:
    """What `describe` takes, at the size that the network works at."""
    size = found.points.size
    grid = grid_size(size, CELLS)
    guide = thinned_map(found.guide, grid) if found.is_map and found.guide.size > CELLS else found.guide
    readings, measured = Readings.from_map(guide, size) + found.points, np.full(grid[::-1], np.nan, np.float32)
    measured.flat[cells_of(readings.xy, size, grid)] = readings.log_depth
    filled, predicted, bend = (cv2.resize(values, grid) for values in (filled, found.log_depth, found.bend))
    return [shrunk_image(image, CELLS), filled, predicted + bend, measured]


def refine(filled: Array, small: list[Array]) -> None:
    """In place. Each pixel keeps its share of its own depth, so edges stay as sharp as they were."""
    steps, cues = describe(*small)
    shares = trained(Refinement, WEIGHTS)(cues[None])[0].softmax(0)[1:]
    moved, change = shares.sum(0).numpy(), (shares * steps).sum(0).numpy()
    filled *= cv2.resize(1 - moved, size_of(filled))
    filled += cv2.resize(change + moved * small[1], size_of(filled))
