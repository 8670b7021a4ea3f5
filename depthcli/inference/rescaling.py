"""Keeps a depth map's scale and layout when the network sees the image at another size.

A network judges distance by how large things look, so it is right only at the size that it was trained at. Another
size is used for the detail alone, as in Miangoleh et al. (2021).
"""

from torch import Tensor
from torch.nn.functional import avg_pool2d

from depthcli.plugin.tensors import resize_maps

CELLS, CELL = 12, 8
"""The correction is a smoothed grid of medians, each over this many samples a side."""


def with_layout_of(detailed: Tensor, reference: Tensor) -> Tensor:
    """Both are (1, h, w) positive depth, each of its own size."""
    grid = (CELLS * CELL, CELLS * CELL)
    error = resize_maps(reference.log(), grid) - resize_maps(detailed.log(), grid)
    medians = error.view(CELLS, CELL, CELLS, CELL).transpose(1, 2).flatten(2).median(2).values
    smooth = avg_pool2d(medians[None], 3, 1, 1, count_include_pad=False)
    smooth = smooth + (error - resize_maps(smooth, grid)).median()
    return detailed * resize_maps(smooth, (detailed.shape[2], detailed.shape[1])).exp()
