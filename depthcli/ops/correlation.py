"""The cost volume of a rectified pair's features."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from depthcli.ops.backend import runs_natively

ROWS_AT_ONCE = 16


def correlate(features: Tensor, count: int, below: int = 0, groups: int = 1, epsilon: float = 0.1) -> Tensor:
    """(B, h, groups, w, count) cosines: group-wise correlation (Guo et al., 2019).

    `features` is (2B, C, h, w): the left images, then the right ones. The last axis runs along the right image's
    columns, so from the largest disparity down to `-below`. `epsilon` is added to each squared length.
    """
    rows = features.permute(0, 2, 3, 1).unflatten(3, (groups, -1))
    if runs_natively(features):
        return torch.ops.depthcli.correlation(*rows.contiguous().chunk(2), count, below, epsilon)
    rows = rows * ((rows * rows).sum(4, keepdim=True) + epsilon).rsqrt().to(rows.dtype)
    (left, right), width = rows.transpose(2, 3).chunk(2), rows.shape[2]

    def band(left: Tensor, right: Tensor) -> Tensor:
        # A product of whole rows wastes sums but runs at full speed. Rows one longer then line its band up.
        products = pad(left, (0, 0, 0, 1)) @ pad(right, (0, 0, count - 1 - below, below)).mT
        return products.flatten(3)[..., : width * (width + count)].unflatten(3, (width, width + count))[..., :count]

    if torch.compiler.is_exporting():
        return band(left, right)
    return torch.cat(list(map(band, left.split(ROWS_AT_ONCE, dim=1), right.split(ROWS_AT_ONCE, dim=1))), dim=1)
