"""Schemas, fake kernels and autograd of the dispatcher ops that csrc/ implements."""

import weakref
from typing import Any

import torch
from torch import Tensor

# Two private functions of torch, used where they exist. With its public API alone, a batch of 4×55×74 takes 1.3
# times as long, and any batch twice the memory.
HAS_INTERNALS = hasattr(torch._C, "_AutoDispatchBelowAutograd") and hasattr(
    torch._C._autograd, "_get_current_graph_task_keep_graph"
)

_library = torch.library.Library("depthcli", "DEF")
_library.define(
    "loss(Tensor depth, Tensor target, Tensor normals, Tensor intrinsics, float normal_weight, bool oriented,"
    " bool with_gradients) -> (Tensor total, Tensor depth, Tensor normal, Tensor counts, Tensor packed)"
)
_library.define(
    "loss_backward(Tensor? total, Tensor? depth, Tensor? normal, Tensor counts, Tensor packed,"
    " float normal_weight, Tensor(a!) gradient) -> ()"
)
_library.define("normals(Tensor depth, Tensor intrinsics) -> Tensor")
_library.define("normals_backward(Tensor upstream, Tensor depth, Tensor intrinsics) -> Tensor")
_library.define("int8_pack(Tensor weight, Tensor gains) -> (Tensor quads, Tensor numbers)")
_library.define(
    "int8_linear(Tensor x, Tensor gains, Tensor quads, Tensor numbers, Tensor bias, bool gelu, Tensor? norm,"
    " float epsilon, Tensor? skip, Tensor? layer_scale) -> Tensor"
)
_library.define("int8_attention(Tensor qkv, int heads) -> Tensor")
_library.define("strided_product(Tensor x, Tensor weights, Tensor bias, Tensor? skip, bool relu, Tensor(a!) y) -> ()")
_library.define("thin_product(Tensor a, Tensor b) -> Tensor")
_library.define("winograd(Tensor x, Tensor weights, Tensor bias, Tensor? skip, bool relu, int padding) -> Tensor")
_library.define("winograd_gradient(Tensor x, Tensor upstream, Tensor(a!) sums, int padding) -> ()")
_library.define("correlation(Tensor left, Tensor right, int count, int below, float epsilon) -> Tensor")
_library.define("fused(Tensor bytecode, int registers, int height, Tensor[] inputs, Tensor(a!)[] outputs) -> ()")

loss = torch.ops.depthcli.loss.default
loss_backward = torch.ops.depthcli.loss_backward.default
normals = torch.ops.depthcli.normals.default
normals_backward = torch.ops.depthcli.normals_backward.default


def _fake_loss(
    depth: Tensor, target: Tensor, normals: Tensor, intrinsics: Tensor, weight: float, oriented: bool,
    with_gradients: bool,
) -> tuple[Tensor, ...]:  # fmt: skip
    losses = [target.new_empty(()) for _ in range(3)]
    packed = target.new_empty(depth.shape[0] if with_gradients else 0, *depth.shape[1:])
    return *losses, target.new_empty(2, dtype=torch.int64), packed


def _fake_normals(depth: Tensor, intrinsics: Tensor) -> Tensor:
    return depth.new_empty(depth.shape[0], 3, *depth.shape[1:])


def _fake_normals_backward(upstream: Tensor, depth: Tensor, intrinsics: Tensor) -> Tensor:
    return depth.new_empty(depth.shape)


def _refuse_second_derivatives() -> None:
    if torch.is_grad_enabled():
        raise RuntimeError("depthcli's fused ops have no second derivative: do not pass create_graph=True")


def _keep_gradients(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(output[3], output[4].detach())
    ctx.callers_gradients = weakref.ref(output[4])
    ctx.mark_non_differentiable(*output[3:])
    ctx.set_materialize_grads(False)
    ctx.settings = inputs[4], inputs[0].dtype


def _loss_gradient(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
    _refuse_second_derivatives()
    (counts, packed), (weight, dtype) = ctx.saved_tensors, ctx.settings
    # The result takes the packed gradients' place unless a tracer, the op's caller or a kept graph needs them.
    reusable = (
        HAS_INTERNALS
        and type(packed) is Tensor
        and ctx.callers_gradients() is None
        and not torch._C._autograd._get_current_graph_task_keep_graph()
    )
    gradient = packed if reusable and packed.dtype == dtype else packed.new_empty(packed.shape, dtype=dtype)
    loss_backward(*upstream[:3], counts, packed, weight, gradient)
    return gradient, None, None, None, None, None, None


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> tuple[Tensor, ...]:
        with torch._C._AutoDispatchBelowAutograd():
            outputs: tuple[Tensor, ...] = loss(*inputs)
        _keep_gradients(ctx, inputs, outputs)
        return outputs

    backward = staticmethod(_loss_gradient)


def _keep_inputs(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _normals_gradient(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
    _refuse_second_derivatives()
    depth, intrinsics = ctx.saved_tensors
    return normals_backward(upstream.to(intrinsics.dtype), depth, intrinsics), None


torch.library.register_fake("depthcli::loss", _fake_loss)
torch.library.register_fake("depthcli::loss_backward", lambda *arguments: None)
torch.library.register_fake("depthcli::normals", _fake_normals)
torch.library.register_fake("depthcli::normals_backward", _fake_normals_backward)
torch.library.register_autograd("depthcli::normals", _normals_gradient, setup_context=_keep_inputs)
if HAS_INTERNALS:
    _library.impl("loss", _Loss.apply, "Autograd")
else:
    torch.library.register_autograd("depthcli::loss", _loss_gradient, setup_context=_keep_gradients)
