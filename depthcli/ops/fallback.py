"""The fused ops in plain torch, for installs and devices that have no native kernel.

csrc/pixel.h derives the formula. Maps are (B, H, W); intrinsics are (B, 3, 3) or (3, 3).
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

DEGENERATE = 1e-20


def _valid(values: Tensor) -> Tensor:
    return (values > 0) & (values < torch.inf)


def _stencil(maps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return maps[:, :-1, :-1], maps[:, :-1, 1:], maps[:, 1:, :-1]


def _camera(intrinsics: Tensor, depth: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """fx, fy, skew, and each inner pixel's offset from the principal point."""
    k = intrinsics.reshape(-1, 3, 3, 1, 1)
    u = torch.arange(depth.shape[2], device=depth.device, dtype=k.dtype)[:-1]
    v = torch.arange(depth.shape[1], device=depth.device, dtype=k.dtype)[:-1, None]
    return k[:, 0, 0], k[:, 1, 1], k[:, 0, 1], u - k[:, 0, 2], v - k[:, 1, 2]


def _unit_normals(depth: Tensor, intrinsics: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """x, y and z at the inner pixels; zero where not `wanted` or degenerate."""
    fx, fy, skew, du, dv = _camera(intrinsics, depth)
    # Masking the inputs, not the result, keeps NaN at unwanted pixels out of the gradient.
    here, right, below = (torch.where(wanted, values, 0) for values in _stencil(depth))
    a, b = (right - here) * below, (below - here) * right
    x, y, z = -fx * a, -fy * b - skew * a, right * below + du * a + dv * b
    squared = x * x + y * y + z * z
    usable = _valid(squared - DEGENERATE)
    scale = torch.where(usable, torch.where(usable, squared, 1).rsqrt(), 0)
    return x * scale, y * scale, z * scale


def _widen(depth: Tensor, dtype: torch.dtype) -> Tensor:
    wide = depth.to(dtype)
    if depth.dtype == torch.float16 and wide.requires_grad:
        largest = torch.finfo(torch.float16).max
        wide.register_hook(lambda gradient: gradient.clamp(-largest, largest))
    return wide


def normals(depth: Tensor, intrinsics: Tensor) -> Tensor:
    here, right, below = _stencil(_valid(depth))
    inner = _unit_normals(_widen(depth, intrinsics.dtype), intrinsics, here & right & below)
    return pad(torch.stack(inner, dim=1), (0, 1, 0, 1)).to(depth.dtype)


def loss(
    depth: Tensor, target: Tensor, normals: Tensor, intrinsics: Tensor, weight: float, oriented: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    depth = _widen(depth, target.dtype)
    has_target = _valid(target)
    nx, ny, nz = normals[:, :, :-1, :-1].unbind(1)
    has_normal = has_target[:, :-1, :-1] & _valid(nx * nx + ny * ny + nz * nz)
    nx, ny, nz = (torch.where(has_normal, values, 0) for values in (nx, ny, nz))

    x, y, z = _unit_normals(depth, intrinsics, has_normal)
    cosine = x * nx + y * ny + z * nz
    facing = cosine
    if oriented:
        fx, fy, skew, du, dv = _camera(intrinsics, depth)
        facing = nx * (du - skew * dv / fy) / fx + ny * dv / fy + nz

    counts = torch.stack([has_target.sum(), has_normal.sum()])
    depth_error = torch.where(has_target, depth - target, 0).abs().sum()
    normal_error = torch.where(has_normal, 1 - torch.where(facing >= 0, cosine, -cosine), 0).sum()
    depth_loss, normal_loss = depth_error / counts[0].clamp(min=1), normal_error / counts[1].clamp(min=1)
    return depth_loss + weight * normal_loss, depth_loss, normal_loss, counts
