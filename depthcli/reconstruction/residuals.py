"""How far matches are from where poses, depth and the camera put them, with the Jacobians.

A frame's unknowns are a twist of its pose, and a coarse grid of corrections to its log inverse depth, as in Kopf et
al. (2021). No point is an unknown: the error of its predicted depth is marginalised, which leaves it free to slide
some way along its epipolar line.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

ACROSS, DOWN = 6, 5
NODES = ACROSS * DOWN
SHARED = 5
"""The camera's unknowns: a log factor of the focal length, a shift of the principal point in x and y, radial
distortion, and a rolling shutter's readout time."""
FIRST_NODE = 6 + SHARED
PIXEL_ERROR, DEPTH_ERROR, AGREEMENT_ERROR = 0.35, 0.08, 0.04
"""Of a match, in pixels; of one point's log depth; and between two frames' log depths."""
NOISE_GAIN = 2.0


class Points(NamedTuple):
    """Matches, as (pairs, 2, points) with the first frame's and then the second's."""

    x: Tensor
    y: Tensor
    """Rays, by the focal length that was assumed."""
    log_nearness: Tensor
    across: Tensor
    down: Tensor
    """Places in the image, from 0 to 1."""
    skew_x: Tensor
    skew_y: Tensor
    """How far the ray would have moved by its row's turn, if reading out took the whole time between frames."""
    focal: Tensor
    """In pixels; zero pads a pair that has fewer points."""


class Linearised(NamedTuple):
    residuals: Tensor
    """(pairs, 3, points), whitened: across the epipolar line, along it, and between the two depths."""
    jacobian: Callable[[], Tensor]
    """(pairs, FIRST_NODE + 2·NODES, 3, points): the relative pose, the camera, then each frame's grid."""
    along: Tensor
    parallax: Tensor
    """(pairs, points), over the noise: the error along the epipolar line, and its change with log inverse depth."""


def node_weights(across: Tensor, down: Tensor) -> Tensor:
    """Bilinear: (…, NODES, points) from (…, points)."""
    columns, rows = (
        (1 - (place[..., None, :] * (count - 1) - torch.arange(count)[:, None]).abs()).clamp_(min=0)
        for place, count in ((across, ACROSS), (down, DOWN))
    )
    return (rows[..., None, :] * columns[..., None, :, :]).flatten(-3, -2)


def linearise(points: Points, motions: Tensor, grids: Tensor, camera: Sequence[float]) -> Linearised:
    """`motions` is (pairs, 4, 4), `grids` is (pairs, 2, NODES), and `camera` has the SHARED unknowns."""
    nodes = node_weights(points.across, points.down)
    own, theirs = (points.log_nearness + (grids[:, :, None] @ nodes)[:, :, 0]).unbind(1)
    zoom, recorded = math.exp(camera[0]), torch.stack([points.x, points.y], 2)
    shifts = (-axis[:, None].expand_as(recorded) for axis in torch.eye(2))
    bulge, skew = recorded * recorded.square().sum(2, keepdim=True), -torch.stack([points.skew_x, points.skew_y], 2)
    changes = torch.stack([*shifts, bulge, skew]) / zoom
    rays, seen = (recorded / zoom + torch.tensordot(torch.tensor(camera[1:]), changes, 1)).unbind(1)
    sideways, shift = motions[:, :3, :2] @ rays, motions[:, :3, 3:] * own.exp()[:, None]
    moved = sideways + motions[:, :3, 2:3] + shift
    ahead = moved[:, 2].clamp(min=0.1)
    x, y, near, zero = moved[:, 0] / ahead, moved[:, 1] / ahead, own.exp() / ahead, torch.zeros_like(own)

    def effect(change: Tensor) -> Tensor:
        """On x, y and log inverse depth, of a change of the moved point."""
        return (
            torch.stack([change[:, 0] - x * change[:, 2], change[:, 1] - y * change[:, 2], -change[:, 2]], 1)
            / ahead[:, None]
        )

    by_depth = effect(shift)
    by_depth[:, 2] += 1
    focal, length = points.focal[:, 1] * zoom, by_depth[:, :2].square().sum(1).sqrt()
    cosine, sine = (by_depth[:, 0] + 1e-9) / (length + 1e-9), by_depth[:, 1] / (length + 1e-9)
    parallax = focal * length

    def turned(first: Tensor, second: Tensor, third: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From x, y and log inverse depth, to pixels across the epipolar line and along it."""
        return (cosine * second - sine * first) * focal, (cosine * first + sine * second) * focal, third

    across, along, _ = errors = turned(seen[:, 0] - x, seen[:, 1] - y, theirs - own + ahead.log())
    # A blurred pair's errors are larger, and those across the epipolar line show by how much.
    usual = across.abs().where(focal > 0, torch.nan).nanmedian(1, keepdim=True).values
    noise = (NOISE_GAIN * usual.nan_to_num()).clamp(min=PIXEL_ERROR)
    sliding, agreement = (noise**2 + (DEPTH_ERROR * parallax) ** 2).rsqrt(), (focal > 0) / AGREEMENT_ERROR
    whitening = torch.stack([(1 / noise).expand_as(sliding), sliding, agreement], 1)

    def jacobian() -> Tensor:
        twists = ((-x * y, -1 - y * y, -y), (1 + x * x, x * y, x), (-y, x, zero), (near, zero, zero),
                  (zero, near, zero), (-x * near, -y * near, -near))  # fmt: skip
        by_focal = torch.stack([x, y, zero], 1) - effect(sideways)
        by_lens = [effect(motions[:, :3, :2] @ change[:, 0]) - pad(change[:, 1], (0, 0, 0, 1)) for change in changes]
        columns = torch.stack([*(torch.stack(twist, 1) for twist in twists), by_focal, *by_lens, by_depth])
        whitened = (torch.stack(turned(*columns.unbind(2)), 2) * whitening).transpose(0, 1)
        whole = torch.zeros(len(own), FIRST_NODE + 2 * NODES, 3, own.shape[1])
        whole[:, :FIRST_NODE] = whitened[:, :-1]
        whole[:, FIRST_NODE:-NODES, 1:] = whitened[:, -1:, 1:] * nodes[:, 0, :, None]
        whole[:, -NODES:, 2] = nodes[:, 1] * -agreement[:, None]
        return whole

    return Linearised(torch.stack(errors, 1) * whitening, jacobian, along / noise, parallax / noise)
