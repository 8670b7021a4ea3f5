"""Augments whole batches on the training device.

A single picture is seen again by a virtual camera at the same spot, which is zoomed, turned and
perhaps mirrored. Depth, normals and intrinsics all follow from that camera, so they stay consistent.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import avg_pool2d, grid_sample

from depthcli.geometry.arrays import Array, Size
from depthcli.geometry.camera import Camera
from depthcli.plugin.network import Truth, Views
from depthcli.plugin.recipe import Recipe

Random = np.random.Generator
UNZOOMED = 1.06
"""Even pictures that are not picked for zooming vary this much, so that borders are no cue."""


def stored_camera(record: Array) -> Camera:
    fx, fy, cx, cy, width, height = record["camera"].tolist()
    return Camera(fx, fy, cx, cy, int(width), int(height))


def _unit_matrix(camera: Camera) -> Array:
    """K for grid_sample's coordinates, in which the picture spans -1 to 1 whatever its size."""
    width, height = camera.size
    to_unit = np.array([[2 / width, 0, 1 / width - 1], [0, 2 / height, 1 / height - 1], [0, 0, 1]])
    return to_unit @ camera.matrix


def _turn(axis: int, angle: float) -> Array:
    matrix, (a, b) = np.eye(3), [other for other in range(3) if other != axis]
    matrix[[a, b], [a, b]] = math.cos(angle)
    matrix[a, b], matrix[b, a] = -math.sin(angle), math.sin(angle)
    return matrix


def _virtual_camera(source: Camera, recipe: Recipe, keep_shape: bool, random: Random) -> tuple[Camera, Array]:
    """The camera, and the orthogonal matrix from the source's axes to its own."""
    zoom = (recipe.zoom if random.random() < recipe.zoom_share else min(recipe.zoom, UNZOOMED)) ** random.random()
    view = source.resized(recipe.size)
    scales = np.divide(recipe.size, source.size)
    zoom_x, zoom_y = zoom * (scales.max() / scales if keep_shape else np.ones(2))
    middle_x, middle_y = (view.width - 1) / 2, (view.height - 1) / 2
    cx, cy = middle_x + (view.cx - middle_x) * zoom_x, middle_y + (view.cy - middle_y) * zoom_y

    # The camera turns by no more than zooming has left room for.
    half_x, half_y = view.width / 2 / view.fx, view.height / 2 / view.fy
    yaw = (math.atan(half_x) - math.atan(half_x / zoom_x)) * random.uniform(-1, 1)
    pitch = (math.atan(half_y) - math.atan(half_y / zoom_y)) * random.uniform(-1, 1)
    roll = math.radians(recipe.rotation) * random.triangular(-1, 0, 1)
    axes = _turn(2, roll) @ _turn(0, pitch) @ _turn(1, yaw)
    if recipe.flip and random.random() < 0.5:
        axes[0], cx = -axes[0], view.width - 1 - cx
    return replace(view, fx=view.fx * zoom_x, fy=view.fy * zoom_y, cx=cx, cy=cy), axes


def _tensor(values: ArrayLike, device: torch.device) -> Tensor:
    return torch.from_numpy(np.asarray(values, np.float32)).to(device, non_blocking=True)


def _field(records: Array, name: str, device: torch.device) -> Tensor:
    return torch.from_numpy(records[name]).to(device, non_blocking=True)


def _project(warps: Tensor, size: Size) -> tuple[Tensor, Tensor]:
    """Where each pixel comes from, (B, h, w, 2), and the divisor of that projection, (B, h, w)."""
    x, y = ((2 * torch.arange(side, device=warps.device) + 1) / side - 1 for side in size)
    warps = warps[..., None, None]
    mapped = warps[:, :, 0] * x + (warps[:, :, 1] * y[:, None] + warps[:, :, 2])
    return (mapped[:, :2] / mapped[:, 2:]).permute(0, 2, 3, 1), mapped[:, 2]


def _sample_pictures(pixels: Tensor, matrices: list[Array], size: Size) -> Tensor:
    if pixels.shape[1:3] == size[::-1] and np.allclose(np.abs(matrices), np.eye(3)):  # flips alone need no sampling
        flips = [[axis for axis in (0, 1) if matrix[1 - axis, 1 - axis] < 0] for matrix in matrices]
        flipped = [one.flip(axes) for one, axes in zip(pixels, flips, strict=True)]
        return torch.stack(flipped).permute(0, 3, 1, 2).float()
    # Where the source is much larger, 2×2 samples a pixel stand in for an antialiased resize.
    fine = 2 if pixels.shape[2] > 1.6 * size[0] else 1
    grid = _project(_tensor(matrices, pixels.device), (size[0] * fine, size[1] * fine))[0]
    for axis, side in enumerate((pixels.shape[2], pixels.shape[1])):
        grid[..., axis].clamp_(1 / side - 1, 1 - 1 / side)
    sampled = grid_sample(pixels.permute(0, 3, 1, 2).float(), grid, align_corners=False)
    return avg_pool2d(sampled, fine) if fine > 1 else sampled


def _nearest(grid: Tensor, maps: Tensor) -> tuple[Tensor, Tensor]:
    """Flat indices (B, h·w) into `maps`, and where they are within it, (B, h, w)."""
    height, width = maps.shape[1:3]
    x, y = ((grid[..., 0] + 1) * (width / 2)).floor(), ((grid[..., 1] + 1) * (height / 2)).floor()
    column, row = x.clamp(0, width - 1), y.clamp(0, height - 1)
    return (row.long() * width + column.long()).flatten(1), (column == x) & (row == y)


def _recolour(pixels: Tensor, tones: Tensor) -> Tensor:
    """From 0-255 to 0-1, under a gain for each channel and a common offset."""
    tones = tones[..., None, None]
    pictures = torch.addcmul(tones[:, 3:], pixels, tones[:, :3] / 255).clamp_(0, 1)
    return pictures.contiguous(memory_format=torch.channels_last)


def _tone(strength: float, random: Random) -> Array:
    gains = (1 + strength * random.uniform(-1, 1)) * (1 + strength / 2 * random.uniform(-1, 1, 3))
    return np.append(gains, strength / 4 * random.uniform(-1, 1))


def augment_pictures(
    records: Array, randoms: list[Random], recipe: Recipe, keep_shape: bool, device: torch.device
) -> tuple[Views, Truth]:
    target_size = recipe.target_size or recipe.size
    sources = [stored_camera(record) for record in records]
    drawn = [_virtual_camera(s, recipe, keep_shape, random) for s, random in zip(sources, randoms, strict=True)]
    matrices = [
        _unit_matrix(source) @ axes.T @ np.linalg.inv(_unit_matrix(view))
        for source, (view, axes) in zip(sources, drawn, strict=True)
    ]
    pixels = _sample_pictures(_field(records, "image", device), matrices, recipe.size)
    image = _recolour(pixels, _tensor([_tone(recipe.colour, random) for random in randoms], device))

    stored = _field(records, "target", device)
    grid, forward = _project(_tensor(matrices, device), target_size)
    index, inside = _nearest(grid, stored)
    depth = stored.flatten(1).gather(1, index).view_as(forward) * inside / forward
    normals = _field(records, "normals", device).flatten(1, 2).gather(1, index[..., None].expand(-1, -1, 3))
    normals = _tensor([axes for _, axes in drawn], device) @ normals.float().mT
    return (
        Views(image, _tensor([view.matrix for view, _ in drawn], device)),
        Truth(
            depth,
            _tensor([view.resized(target_size).matrix for view, _ in drawn], device),
            normals.unflatten(2, target_size[::-1]) * inside[:, None],
        ),
    )


def augment_pairs(records: Array, randoms: list[Random], recipe: Recipe, device: torch.device) -> tuple[Views, Truth]:
    """Crops, scales and flips stereo pairs. Rows stay rows, so the pairs stay rectified."""
    left, right, target = (_field(records, name, device) for name in ("image", "right", "target"))
    stored = np.array([left.shape[2], left.shape[1]])
    can_swap = "right_target" in (records.dtype.names or ())
    warps, cameras, stretches, swaps = [], [], [], []
    for record, random in zip(records, randoms, strict=True):
        zoom = recipe.zoom ** random.uniform(-1, 1) if random.random() < recipe.zoom_share else 1
        zoom = max(zoom, (recipe.size / stored).max())
        extent = recipe.size / stored / zoom
        corner = np.floor(random.random(2) * (stored * (1 - extent) + 1 - 1e-6))
        # Mirrored left to right, each camera's picture is what the other one would see.
        flips = recipe.flip & (random.random(2) < 0.5) & (can_swap, True)
        warp = np.diag([*np.where(flips, -extent, extent), 1])
        warp[:2, 2] = 2 * corner / stored + extent - 1
        source = stored_camera(record).resized((int(stored[0]), int(stored[1])))
        centre = (np.array([source.cx, source.cy]) - corner + 0.5) * zoom - 0.5
        centre = np.where(flips, np.subtract(recipe.size, 1) - centre, centre)
        cameras.append(Camera(source.fx * zoom, source.fy * zoom, centre[0], centre[1], *recipe.size))
        warps.append(warp)
        stretches.append(zoom)
        swaps.append(flips[0])
    if can_swap:
        swap = torch.tensor(np.array(swaps), device=device).view(-1, 1, 1)
        left, right = torch.where(swap[..., None], right, left), torch.where(swap[..., None], left, right)
        target = torch.where(swap, _field(records, "right_target", device), target)

    target_size = recipe.target_size or recipe.size
    tones = _tensor([_tone(recipe.colour, random) for random in randoms], device)
    index, inside = _nearest(_project(_tensor(warps, device), target_size)[0], target)
    disparity = target.flatten(1).gather(1, index).view_as(inside) * _tensor(stretches, device).view(-1, 1, 1)
    left, right = (_recolour(_sample_pictures(pixels, warps, recipe.size), tones) for pixels in (left, right))
    return (
        Views(left, _tensor([camera.matrix for camera in cameras], device), right),
        Truth(disparity, _tensor([camera.resized(target_size).matrix for camera in cameras], device)),
    )
