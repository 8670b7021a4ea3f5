"""The DPT decoder (Ranftl et al., 2021). Its layers have the names that the hub's files give them."""

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, conv_transpose2d, interpolate, relu

Shape = tuple[int, ...]


class DptHead(nn.Module):
    def __init__(self, weights: dict[str, Tensor], factors: list[float]) -> None:
        super().__init__()
        self.factors = factors
        for name, tensor in weights.items():
            tensor = (
                tensor.float().contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor.float()
            )
            self.register_buffer(name.replace(".", "/"), tensor, persistent=False)

    def _layer(self, name: str) -> tuple[Tensor, Tensor | None]:
        prefix = name.replace(".", "/")
        return self.get_buffer(f"{prefix}/weight"), getattr(self, f"{prefix}/bias", None)

    def _convolve(self, name: str, x: Tensor, stride: int = 1) -> Tensor:
        weight, bias = self._layer(name)
        return conv2d(x, weight, bias, stride, weight.shape[-1] // 2)

    def _residual(self, name: str, x: Tensor) -> Tensor:
        return x + self._convolve(f"{name}.convolution2", relu(self._convolve(f"{name}.convolution1", relu(x))))

    def _reassemble(self, index: int, tap: Tensor) -> Tensor:
        name, factor = f"neck.reassemble_stage.layers.{index}", self.factors[index]
        x = self._convolve(f"{name}.projection", tap)
        if factor > 1:
            x = conv_transpose2d(x, *self._layer(f"{name}.resize"), stride=int(factor))
        elif factor < 1:
            x = self._convolve(f"{name}.resize", x, round(1 / factor))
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
        x = relu(self._convolve("head.conv2", x))
        with torch.autocast(x.device.type, enabled=False):
            return self._convolve("head.conv3", x.float())
