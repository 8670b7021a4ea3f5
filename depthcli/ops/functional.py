"""The public ops: check the arguments, then run the native kernel or its fallback."""

from typing import NamedTuple

import torch
from torch import Tensor

from depthcli.ops import fallback, registration
from depthcli.ops.backend import is_native

FORMS = ("oriented", "absolute")
COMPUTED_IN = {
    torch.float32: torch.float32,
    torch.float64: torch.float64,
    torch.bfloat16: torch.float32,
    torch.float16: torch.float32,
}


class DepthNormalLoss(NamedTuple):
    """`total` is `depth + normal_weight * normal`; all three are differentiable scalars."""

    total: Tensor
    depth: Tensor
    normal: Tensor
    counts: Tensor
    """How many pixels the depth mean and the normal mean are over."""


def depth_normal_loss(
    pred: Tensor,
    target: Tensor,
    normals: Tensor,
    intrinsics: Tensor,
    normal_weight: float = 0.1,
    form: str = "oriented",
) -> DepthNormalLoss:
    """Mean absolute depth error, plus the disagreement of `pred`'s surface normals with `normals`.

    Args:
        pred: (B, H, W) or (B, 1, H, W) depth; the only argument that gets a gradient.
        target: The same shape. Zero, negative and non-finite values are invalid and left out.
        normals: (B, 3, H, W) unit vectors in camera axes. Zero and non-finite ones are invalid.
        intrinsics: (B, 3, 3) or (3, 3), in pixels.
        normal_weight: The weight of the normal term in `total`.
        form: "oriented" costs 1 - n·N, with N turned to face along the ray; "absolute" 1 - |n·N|.
    """
    if form not in FORMS:
        raise ValueError(f"form must be 'oriented' or 'absolute', not {form!r}")
    pred = _depth_maps("pred", pred)
    target = _depth_maps("target", target)
    batch, height, width = pred.shape
    target = _constant("target", target, pred, (batch, height, width))
    normals = _constant("normals", normals, pred, (batch, 3, height, width))
    intrinsics = _constant("intrinsics", intrinsics, pred, (batch, 3, 3), (3, 3))
    arguments = pred, target, normals, intrinsics, normal_weight, form == "oriented"
    if not is_native(pred.device.type):
        return DepthNormalLoss(*fallback.loss(*arguments))
    with_gradients = pred.requires_grad and torch.is_grad_enabled()
    return DepthNormalLoss(*registration.loss(*arguments, with_gradients)[:4])


def normals_from_depth(depth: Tensor, intrinsics: Tensor) -> Tensor:
    """Unit normals (B, 3, H, W), from each pixel and its neighbours to the right and below.

    A wall facing the camera is (0, 0, +1). The normal is zero where one of the three depths is
    invalid, and in the last row and column.

    Args:
        depth: (B, H, W) or (B, 1, H, W); differentiable.
        intrinsics: (B, 3, 3) or (3, 3), in pixels.
    """
    depth = _depth_maps("depth", depth)
    intrinsics = _constant("intrinsics", intrinsics, depth, (depth.shape[0], 3, 3), (3, 3))
    compute = registration.normals if is_native(depth.device.type) else fallback.normals
    return compute(depth, intrinsics)


def _depth_maps(name: str, maps: Tensor) -> Tensor:
    if not isinstance(maps, Tensor) or maps.dtype not in COMPUTED_IN:
        raise TypeError(f"{name} must be a floating-point tensor, not {getattr(maps, 'dtype', type(maps))}")
    if maps.ndim == 3:
        return maps
    if maps.ndim == 4 and maps.shape[1] == 1:
        return maps.squeeze(1)
    raise ValueError(f"{name} must have shape (B, H, W) or (B, 1, H, W), not {tuple(maps.shape)}")


def _constant(name: str, tensor: Tensor, depth: Tensor, *shapes: tuple[int, ...]) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
    if tensor.shape not in shapes:
        expected = " or ".join(map(str, shapes))
        raise ValueError(f"{name} must have shape {expected} to match the depth, not {tuple(tensor.shape)}")
    if tensor.device != depth.device:
        raise ValueError(f"{name} is on {tensor.device}, but the depth is on {depth.device}")
    if tensor.requires_grad and torch.is_grad_enabled():
        raise ValueError(f"there is no gradient with respect to {name}: pass {name}.detach()")
    dtype = COMPUTED_IN[depth.dtype]
    return tensor if tensor.dtype == dtype else tensor.to(dtype)
