"""The loss as one would write it in torch."""

import torch
from torch import Tensor
from torch.nn.functional import normalize


def pixel_rays(depth: Tensor, intrinsics: Tensor) -> Tensor:
    _, height, width = depth.shape
    like = {"dtype": intrinsics.dtype, "device": depth.device}
    v, u = torch.meshgrid(torch.arange(height, **like), torch.arange(width, **like), indexing="ij")  # type: ignore[call-overload]
    pixels = torch.stack([u, v, torch.ones_like(u)]).flatten(1)
    return (torch.linalg.inv_ex(intrinsics).inverse @ pixels).view(-1, 3, height, width)


def baseline_normals(depth: Tensor, rays: Tensor) -> Tensor:
    """(B, 3, H - 1, W - 1), by back-projecting and crossing."""
    points = depth[:, None] * rays
    here = points[..., :-1, :-1]
    return normalize(torch.cross(points[..., :-1, 1:] - here, points[..., 1:, :-1] - here, dim=1), dim=1)


def baseline_terms(
    pred: Tensor, target: Tensor, normals: Tensor, intrinsics: Tensor, oriented: bool = True
) -> tuple[Tensor, Tensor]:
    rays = pixel_rays(pred, intrinsics)
    valid = target.isfinite() & (target > 0)
    depth_loss = torch.where(valid, pred - target, 0).abs().sum() / valid.sum().clamp(min=1)

    truth = normals[..., :-1, :-1]
    valid = valid[:, :-1, :-1] & truth.isfinite().all(1) & (truth != 0).any(1)
    truth = torch.where(valid[:, None], truth, 0)
    cosine = (baseline_normals(pred, rays) * truth).sum(1)
    facing = (truth * rays[..., :-1, :-1]).sum(1) if oriented else cosine
    error = 1 - torch.where(facing >= 0, cosine, -cosine)
    return depth_loss, (error * valid).sum() / valid.sum().clamp(min=1)


def baseline_loss(pred: Tensor, target: Tensor, normals: Tensor, intrinsics: Tensor) -> Tensor:
    depth_loss, normal_loss = baseline_terms(pred, target, normals, intrinsics)
    return depth_loss + 0.1 * normal_loss


def short_loss(pred: Tensor, target: Tensor, normals: Tensor, intrinsics: Tensor) -> Tensor:
    """The kernel's own formula, without its guards against skew, infinities and degenerate depths."""
    k = intrinsics.view(-1, 3, 3, 1, 1)
    fx, fy = k[:, 0, 0], k[:, 1, 1]
    du = torch.arange(pred.shape[2] - 1, device=pred.device) - k[:, 0, 2]
    dv = torch.arange(pred.shape[1] - 1, device=pred.device)[:, None] - k[:, 1, 2]
    here, right, below = pred[:, :-1, :-1].float(), pred[:, :-1, 1:].float(), pred[:, 1:, :-1].float()
    nx, ny, nz = normals[..., :-1, :-1].unbind(1)
    a, b = (right - here) * below, (below - here) * right
    x, y, z = -fx * a, -fy * b, right * below + du * a + dv * b
    cosine = (x * nx + y * ny + z * nz) * (x * x + y * y + z * z).rsqrt()
    cosine = torch.where(nx * du / fx + ny * dv / fy + nz >= 0, cosine, -cosine)
    has_target = (target > 0).float()
    has_normal = has_target[:, :-1, :-1] * (nx * nx + ny * ny + nz * nz > 0)
    depth_loss = ((pred - target).abs() * has_target).sum() / has_target.sum().clamp(min=1)
    return depth_loss + 0.1 * ((1 - cosine) * has_normal).sum() / has_normal.sum().clamp(min=1)
