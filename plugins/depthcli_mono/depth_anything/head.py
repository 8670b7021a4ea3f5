"""The DPT decoder (Ranftl et al., 2021). Its layers have the names that the hub's files give them."""

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from depthcli import convolve

Shape = tuple[int, ...]


class Pretrained(nn.Conv2d):
    """A convolution whose tensors move with it but stay out of its model file."""

    def __init__(self, weight: Tensor, bias: Tensor | None, stride: int) -> None:
        side = weight.shape[2]
        super().__init__(weight.shape[1], len(weight), side, stride, side // 2, device="meta")
        _hold(self, weight, bias)


class PretrainedTransposed(nn.ConvTranspose2d):
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__(len(weight), weight.shape[1], weight.shape[2], weight.shape[2], device="meta")
        _hold(self, weight, bias)


def _hold(layer: nn.Module, weight: Tensor, bias: Tensor | None) -> None:
    del layer.weight, layer.bias
    layer.register_buffer("weight", weight.float(), persistent=False)
    layer.register_buffer("bias", None if bias is None else bias.float(), persistent=False)


class DptHead(nn.Module):
    def __init__(self, weights: dict[str, Tensor], factors: list[float]) -> None:
        super().__init__()
        self.factors, self.layers = factors, nn.ModuleDict()
        resizing = {f"neck.reassemble_stage.layers.{index}.resize": factor for index, factor in enumerate(factors)}
        for name in (key.removesuffix(".weight") for key in weights if key.endswith(".weight")):
            tensors, factor = (weights[f"{name}.weight"], weights.get(f"{name}.bias")), resizing.get(name, 1)
            layer = PretrainedTransposed(*tensors) if factor > 1 else Pretrained(*tensors, round(1 / factor))
            self.layers[name.replace(".", "/")] = layer

    def _convolve(self, name: str, x: Tensor, skip: Tensor | None = None, relu: bool = False) -> Tensor:
        return convolve(self.layers[name.replace(".", "/")], x, skip, relu)

    def _residual(self, name: str, x: Tensor) -> Tensor:
        return self._convolve(f"{name}.convolution2", self._convolve(f"{name}.convolution1", x.relu(), relu=True), x)

    def _reassemble(self, index: int, tap: Tensor) -> Tensor:
        name = f"neck.reassemble_stage.layers.{index}"
        x = self._convolve(f"{name}.projection", tap)
        x = x if self.factors[index] == 1 else self._convolve(f"{name}.resize", x)
        return self._convolve(f"neck.convs.{index}", x)

    def forward(self, taps: list[Tensor], shape: Shape) -> Tensor:
        """From four (B, C, rows, columns) grids, shallowest first, to (B, 1, *shape) before the last activation."""
        levels = [self._reassemble(index, tap) for index, tap in enumerate(taps)][::-1]
        x = levels[0]
        for index, level in enumerate(levels):
            name = f"neck.fusion_stage.layers.{index}"
            if index:
                x = x + self._residual(f"{name}.residual_layer1", level)
            # A 1×1 convolution commutes with interpolation, and costs a quarter as much before it.
            x = self._convolve(f"{name}.projection", self._residual(f"{name}.residual_layer2", x))
            larger = levels[index + 1].shape[2:] if index + 1 < len(levels) else (2 * x.shape[2], 2 * x.shape[3])
            x = interpolate(x, larger, mode="bilinear", align_corners=True)
        x = interpolate(self._convolve("head.conv1", x), shape, mode="bilinear", align_corners=True)
        x = self._convolve("head.conv2", x, relu=True)
        with torch.autocast(x.device.type, enabled=False):
            return self._convolve("head.conv3", x.float())
