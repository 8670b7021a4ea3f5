"""The definitions in the manual, written the slow and plain way, for the fast code to be held to."""

import numpy as np
import torch
from torch.nn.functional import interpolate, relu


def rays(depth, intrinsics):
    """K⁻¹(u, v, 1), as (B, H, W, 3)."""
    v, u = np.indices(depth.shape[1:])
    pixels = torch.tensor(np.dstack([u, v, np.ones_like(u)]), dtype=intrinsics.dtype, device=depth.device)
    return torch.einsum("bij,hwj->bhwi", intrinsics.inverse(), pixels)


def crossed_normals(depth, intrinsics):
    """(B, H - 1, W - 1, 3)."""
    points = rays(depth, intrinsics) * depth[..., None]
    crossed = torch.linalg.cross(points.diff(dim=2)[:, :-1], points.diff(dim=1)[:, :, :-1])
    return crossed / crossed.norm(dim=3, keepdim=True)


def loss_terms(pred, target, normals, intrinsics, form):
    has_depth = (target > 0) & (target < torch.inf)
    truth = normals.movedim(1, 3)[:, :-1, :-1]
    has_normal = has_depth[:, :-1, :-1] & (truth.norm(dim=3) > 0) & truth.sum(3).isfinite()
    cosines = (crossed_normals(pred, intrinsics)[has_normal] * truth[has_normal]).sum(1)
    along_ray = (rays(pred, intrinsics)[:, :-1, :-1][has_normal] * truth[has_normal]).sum(1)
    errors = (
        (pred[has_depth] - target[has_depth]).abs(),
        1 - (cosines.abs() if form == "absolute" else along_ray.sign() * cosines),
    )
    return [values.sum() / max(1, len(values)) for values in errors]


def depth_scores(pred, truth):
    logs, ratios = np.log(pred / truth), np.maximum(pred / truth, truth / pred)
    found = {"abs_rel": abs(pred / truth - 1), "sq_rel": (pred - truth) ** 2 / truth, "mae": abs(pred - truth)}
    found |= {"log10": abs(np.log10(pred / truth))} | {f"delta{k}": ratios < 1.25**k for k in (1, 2, 3)}
    roots = {"rmse": (pred - truth) ** 2, "rmse_log": logs**2, "silog": (100 * (logs - logs.mean())) ** 2}
    return {name: v.mean() for name, v in found.items()} | {name: v.mean() ** 0.5 for name, v in roots.items()}


def plain_eigen(network, views):
    centred = views.image - views.image.mean((1, 2, 3), keepdim=True)
    image = centred / (centred.std((1, 2, 3), keepdim=True) + 0.05)
    coarse = network.coarse_dense(0.05 * network.coarse_convolutions(image).flatten(1)).unflatten(1, (1, 55, 74))
    fine = network.fine4(network.fine3(torch.cat([coarse, network.fine1(image)], 1)))
    return (views.zoom * torch.exp(fine + 0.8247)).squeeze(1)


def plain_simple(network, views):
    x = network.encoder(views.image)
    for layer, size in ((network.decode16, (15, 20)), (network.decode8, (60, 80))):
        x = interpolate(relu(layer(x)), size, mode="bilinear")
    return (views.zoom * relu(network.depth(x))).squeeze(1)
