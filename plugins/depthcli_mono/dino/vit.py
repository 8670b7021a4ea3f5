"""DINOv2's transformer, read from the hub's files, with LoRA (Hu et al., 2022) on its last layers.

Importing transformers takes longer than a whole cold prediction, and its layers cannot be adapted
or stopped halfway. A test holds this to transformers' own result.
"""

from functools import lru_cache
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, gelu, interpolate, layer_norm, linear, scaled_dot_product_attention, silu

from depthcli import INT8_GROUP, Int8Linear, Int8LowRank, int8_attention

PATCH = 14
LORA_RANK, LORA_GAIN = 16, 0.25
MOST_TOKENS_FOR_PLAIN_ATTENTION = 1200
Weights = dict[str, Tensor]


def _linear(tokens: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if weight.dtype != torch.float32 or not weight.is_cpu or torch.compiler.is_exporting():
        return linear(tokens, weight, bias)
    # As a convolution this goes to oneDNN rather than MKL, which runs at half speed on AMD processors.
    return conv2d(tokens[:, :, None].permute(0, 3, 1, 2), weight[..., None, None], bias).flatten(2).mT


def _resized_positions(positions: Tensor, rows: int, columns: int) -> Tensor:
    return interpolate(positions, (rows, columns), mode="bicubic").flatten(2).mT


_kept_positions = lru_cache(maxsize=8)(_resized_positions)


class Frozen(nn.Module):
    """Holds pretrained tensors that move with the module but stay out of its model file."""

    def hold(self, **tensors: Tensor) -> None:
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor.float(), persistent=False)


class LoraLinear(Frozen):
    weight: Tensor
    bias: Tensor

    def __init__(self, weights: Weights, names: list[str], adapted: bool, norm: Tensor | None) -> None:
        """`norm` is the weight and bias of any layer norm before it."""
        super().__init__()
        self.usual_inputs: tuple[Tensor, ...] = () if norm is None else (norm.float().norm(dim=0),)
        """Their sizes and then their means, as far as they are known."""
        self.hold(**{part: torch.cat([weights[f"{name}.{part}"] for name in names]) for part in ("weight", "bias")})
        outputs, inputs = self.weight.shape
        self.down = nn.Parameter(torch.randn(LORA_RANK, inputs) / inputs**0.5) if adapted else None
        self.up = nn.Parameter(torch.zeros(outputs, LORA_RANK)) if adapted else None
        self.merged: Tensor | None = None
        self.always_adapts = False
        self.quantised: dict[str, Int8Linear] | None = None
        """In int8, the forms of the weight that have been asked for: plain, merged with LoRA, or transposed."""

    @property
    def learns(self) -> bool:
        return self.up is not None and self.up.requires_grad

    def train(self, mode: bool = True) -> Self:
        if mode and self.learns:  # a replayed step changes the weights without coming through `forward`
            self.merged = None
        return super().train(mode)

    def quantise(self) -> None:
        self.quantised = {} if self.always_adapts else {"plain": Int8Linear(self.weight, self.bias, *self.usual_inputs)}
        if self.learns:
            self.quantised["transposed"] = Int8Linear(self.weight.T, torch.zeros(self.weight.shape[1]))
        elif self.up is None:
            self.hold(weight=torch.empty(0))

    def _merge(self) -> Tensor:
        assert self.up is not None and self.down is not None
        with torch.autocast(self.weight.device.type, enabled=False):
            return (self.weight + LORA_GAIN * self.up @ self.down).to(self.weight.dtype)

    def forward(
        self, x: Tensor, adapt: bool, activate: bool = False, norm: tuple[Tensor, float] | None = None,
        residual: tuple[Tensor, Tensor] | None = None,
    ) -> Tensor:  # fmt: skip
        """It takes on the steps around it, as `Int8Linear` does, which fuses them."""
        learning = adapt and self.learns and torch.is_grad_enabled() and not torch.compiler.is_exporting()
        if self.quantised is not None and not learning:
            return self._in_int8(adapt)(x, activate, norm, residual)
        if norm:
            x = layer_norm(x, x.shape[-1:], norm[0][0], norm[0][1], norm[1])
        y = self._learning(x.flatten(0, 1)).unflatten(0, x.shape[:2]) if learning else self._in_floats(x, adapt)
        y = gelu(y) if activate else y
        return torch.addcmul(*residual, y) if residual else y

    def _learning(self, x: Tensor) -> Tensor:
        assert self.up is not None and self.down is not None
        self.merged = None  # LoRA's weights are about to change
        if self.quantised is not None:
            self.quantised.pop("merged", None)
            frozen = self.quantised["plain"], self.quantised["transposed"]
            return Int8LowRank.apply(x, self.down, self.up * LORA_GAIN, *frozen)
        x = x.to(self.weight.dtype)
        return torch.addmm(linear(x, self.weight, self.bias), linear(x, self.down), self.up.T * LORA_GAIN)

    def _in_int8(self, adapt: bool) -> Int8Linear:
        assert self.quantised is not None
        if not adapt or self.up is None:
            return self.quantised["plain"]
        if "merged" not in self.quantised:
            self.quantised["merged"] = Int8Linear(self._merge(), self.bias, *self.usual_inputs)
        return self.quantised["merged"]

    def _in_floats(self, x: Tensor, adapt: bool) -> Tensor:
        if not adapt or self.down is None or self.up is None:
            return _linear(x, self.weight, self.bias)
        if torch.compiler.is_exporting() and not self.always_adapts:  # merged too, it would be in the file twice
            return linear(x, self.weight, self.bias) + linear(linear(x, self.down), self.up * LORA_GAIN)
        if self.merged is None:
            self.merged = self._merge()
        return _linear(x, self.merged, self.bias)


def _attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Each is (B, heads, tokens, width / heads)."""
    # In bfloat16 on a CPU, two products are two to three times faster than torch's fused attention.
    if query.dtype == torch.bfloat16 and query.is_cpu and query.shape[2] <= MOST_TOKENS_FOR_PLAIN_ATTENTION:
        return ((query * query.shape[-1] ** -0.5) @ key.mT).softmax(-1) @ value
    return scaled_dot_product_attention(query, key, value)


class Layer(Frozen):
    norms: Tensor
    gains: Tensor

    def __init__(self, weights: Weights, prefix: str, config: dict[str, Any], adapted: bool) -> None:
        super().__init__()
        self.heads, self.epsilon = config["num_attention_heads"], config.get("layer_norm_eps", 1e-6)
        self.gated = config.get("use_swiglu_ffn", False)
        self.hold(
            norms=torch.stack([weights[f"{prefix}norm{i}.{part}"] for i in (1, 2) for part in ("weight", "bias")]),
            gains=torch.stack([weights[f"{prefix}layer_scale{i}.lambda1"] for i in (1, 2)]),
        )

        def load(*names: str, norm: Tensor | None = None) -> LoraLinear:
            return LoraLinear(weights, [prefix + name for name in names], adapted, norm)

        self.qkv = load(*(f"attention.attention.{part}" for part in ("query", "key", "value")), norm=self.norms[:2])
        self.mix = load("attention.output.dense")
        self.widen = load("mlp.weights_in" if self.gated else "mlp.fc1", norm=self.norms[2:])
        self.narrow = load("mlp.weights_out" if self.gated else "mlp.fc2")

    def forward(self, x: Tensor, adapt: bool = True) -> Tensor:
        """(B, tokens, width), in and out."""
        qkv = self.qkv(x, adapt, norm=(self.norms[:2], self.epsilon))
        if self.qkv.quantised is not None and not qkv.requires_grad:
            attended = int8_attention(qkv, self.heads)
        else:
            attended = _attend(*qkv.unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)).transpose(1, 2).flatten(2)
        x = self.mix(attended, adapt, residual=(x, self.gains[0]))
        hidden = self.widen(x, adapt, not self.gated, norm=(self.norms[2:], self.epsilon))
        if self.gated:
            hidden = silu(hidden.chunk(2, -1)[0]) * hidden.chunk(2, -1)[1]
        return self.narrow(hidden, adapt, residual=(x, self.gains[1]))


class VisionTransformer(Frozen):
    patch_weight: Tensor
    patch_bias: Tensor
    class_token: Tensor
    positions: Tensor
    last_norm: Tensor
    ood_threshold = 0.41

    def __init__(
        self, config: dict[str, Any], weights: Weights, adapted_layers: int, tune: bool, taps: list[int] | None = None
    ) -> None:
        """`taps` counts the layers whose output is kept, from 1. By default they end each quarter."""
        super().__init__()
        weights = {name.removeprefix("dinov2."): tensor for name, tensor in weights.items()}
        depth = config["num_hidden_layers"]
        first_adapted = max(0, depth - adapted_layers)
        self.layers = nn.ModuleList(
            Layer(weights, f"encoder.layer.{i}.", config, i >= first_adapted) for i in range(depth)
        )
        self.layers.requires_grad_(tune)
        self.frozen_depth = first_adapted if tune else depth
        self.taps = taps or sorted({-(-depth * quarter // 4) for quarter in (1, 2, 3, 4)})
        self.width, self.heads = config["hidden_size"], config["num_attention_heads"]
        self.channels = self.width * len(self.taps)
        positions = weights["embeddings.position_embeddings"]
        side = round((positions.shape[1] - 1) ** 0.5)
        self.hold(
            patch_weight=weights["embeddings.patch_embeddings.projection.weight"].flatten(1),
            patch_bias=weights["embeddings.patch_embeddings.projection.bias"],
            class_token=weights["embeddings.cls_token"] + positions[:, :1],
            positions=positions[:, 1:].unflatten(1, (side, side)).permute(0, 3, 1, 2),
            last_norm=torch.stack([weights["layernorm.weight"], weights["layernorm.bias"]]),
        )
        self.dtype = torch.float32
        self.read_by_graphs: list[Tensor] = []
        """A CUDA graph goes on reading these after the cache has dropped them."""

    def cast(self, dtype: torch.dtype) -> None:
        self.dtype = dtype
        for module in self.modules():
            if isinstance(module, LoraLinear):
                module.weight, module.bias, module.merged = (module.weight.to(dtype), module.bias.to(dtype), None)

    def calibrate(self, usual_inputs: Weights) -> None:
        """Takes each linear layer's (2, inputs) deviations and means, with which int8 is closer to float32."""
        for name, module in self.named_modules():
            if isinstance(module, LoraLinear):
                module.usual_inputs = usual_inputs[name].float().unbind()

    def quantise(self) -> bool:
        linears = [module for module in self.modules() if isinstance(module, LoraLinear)]
        sides = (side for module in linears for side in module.weight.shape)
        if self.width != INT8_GROUP * self.heads or any(side % INT8_GROUP for side in sides):
            return False
        for module in linears:
            module.quantise()
        return True

    def always_adapt(self) -> None:
        """Promises that `describe` is not called, which saves keeping each weight with and without LoRA."""
        for module in self.modules():
            if isinstance(module, LoraLinear):
                module.always_adapts = module.up is not None

    def begin(self, image: Tensor) -> Tensor:
        """The frozen layers: (B, 1 + patches, C) with the taps so far, and the stream if layers remain."""
        x, taps = self._run(self._embed(image), 0, self.frozen_depth)
        return torch.cat([*taps, x] if self.frozen_depth < len(self.layers) else taps, dim=2)

    def finish(self, begun: Tensor) -> Tensor:
        """Patch features (B, patches, channels)."""
        if self.frozen_depth < len(self.layers):
            _, taps = self._run(begun[..., -self.width :].float(), self.frozen_depth, len(self.layers))
            begun = torch.cat([begun[..., : -self.width].to(self.dtype), *taps], dim=2)
        return begun[:, 1:]

    def describe(self, image: Tensor) -> Tensor:
        """DINOv2's own class token. LoRA is left out: it makes every image look like its data."""
        x = self._embed(image)
        for layer in self.layers:
            x = layer(x, adapt=False)
        return layer_norm(x[:, 0], (self.width,), self.last_norm[0], self.last_norm[1], 1e-6)

    def _embed(self, image: Tensor) -> Tensor:
        rows, columns = image.shape[2] // PATCH, image.shape[3] // PATCH
        patches = image.unflatten(3, (columns, PATCH)).unflatten(2, (rows, PATCH)).permute(0, 2, 4, 1, 3, 5)
        resize = _resized_positions if torch.compiler.is_compiling() else _kept_positions
        positions = resize(self.positions, rows, columns)
        if image.is_cuda and torch.cuda.is_current_stream_capturing():
            self.read_by_graphs.append(positions)
        x = _linear(patches.flatten(3).flatten(1, 2), self.patch_weight, self.patch_bias) + positions
        return torch.cat([self.class_token.expand(x.shape[0], -1, -1), x], dim=1)

    def _run(self, x: Tensor, start: int, end: int) -> tuple[Tensor, list[Tensor]]:
        taps = []
        for index in range(start, end):
            x = self.layers[index](x)
            if index + 1 in self.taps:
                taps.append(layer_norm(x, (self.width,), eps=1e-6).to(self.dtype))
        return x, taps
