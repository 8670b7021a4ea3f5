"""The class that every model's network extends."""

import math
from collections.abc import Hashable, Iterable
from typing import Self

import torch
from torch import Tensor, nn

from depthcli.errors import DepthcliError
from depthcli.geometry.arrays import Size
from depthcli.io.model_card import ModelCard
from depthcli.plugin.losses import Terms, default_loss
from depthcli.plugin.recipe import Recipe
from depthcli.plugin.sizing import InputSizing
from depthcli.plugin.tensors import Output, Truth, Views


class Network(nn.Module):
    """Implement `forward`. Everything else has a default."""

    size_multiple: int | None = None
    """Set it if the network takes any size that is a multiple of this. Images then keep their
    shape; otherwise they are stretched to the training size."""
    longest_exported: int | None = None
    """For a network that takes images at their own size: an export shrinks longer ones to this."""
    bfloat16_safe: bool = False
    """Set it if the last layers run outside autocast. bfloat16 would terrace the depth."""
    convolves_natively: bool = False
    """Set it if most of the time goes to `convolve`, which on a CPU does more in float32 than bfloat16 would."""
    trains_in_int8: bool = False
    """Set it if `quantise` touches only frozen layers, and lets through any gradients that must pass them."""
    fetched: tuple[str, ...] = ()
    """Frozen pretrained modules, which the constructor loads and model files leave out."""

    def forward(self, views: Views) -> Tensor | Output:
        raise NotImplementedError

    def encode(self, views: Views) -> Tensor | None:
        """The frozen first part of the network, if any. Training can cache what it returns."""
        return None

    def amend_card(self, card: ModelCard) -> ModelCard:
        """Adds what only the built network knows: its kind, options that it worked out, or post-processing."""
        return card

    def input_sizing(self, trained: Size | None) -> InputSizing:
        """`trained` is None for networks that take images at their own scale."""
        if trained and not self.size_multiple:
            return InputSizing(fixed=trained)
        return InputSizing(multiple=self.size_multiple or 1, pixels=math.prod(trained) if trained else None)

    def loss(self, output: Output, truth: Truth, recipe: Recipe) -> Terms:
        """Named terms, the same ones for every batch of a run. The output's maps have the truth's size."""
        return default_loss(output, truth, recipe)

    def rate_groups(self) -> Iterable[tuple[Iterable[nn.Parameter], float]]:
        """Parameters, each group with its multiple of the learning rate."""
        return [(self.parameters(), 1.0)]

    def begin_step(self, progress: float) -> None:
        """Called before each training step, with the share of the run that is done."""

    def step_mode(self) -> Hashable | None:
        """Return anything but None to have training steps replayed as CUDA graphs, one for each value.

        Steps of one mode must then run the same kernels, and copy nothing to or from the host.
        """
        return None

    def place(self, device: torch.device, dtype: torch.dtype) -> Self:
        """Moves to the device. Extend it to cast frozen weights to autocast's dtype ahead of time."""
        for module in self.to(device).modules():
            if isinstance(module, nn.Conv2d | nn.ConvTranspose2d | nn.Conv3d | nn.ConvTranspose3d):
                layout = torch.channels_last if module.weight.ndim == 4 else torch.channels_last_3d
                module.weight.data = module.weight.data.contiguous(memory_format=layout)
        return self

    def quantise(self) -> bool:
        """Switches to `Int8Linear` for good, where it can, and says whether it did. It is called before `place`."""
        return False

    def run(self, views: Views) -> Output:
        """`encode` unless the features are there, then `forward`, with float32 maps and no single channel."""
        if views.features is None:
            with torch.no_grad():
                views.features = self.encode(views)
        result = self(views)
        output = result if isinstance(result, Output) else Output(result)
        output = output.map(lambda maps: (maps[:, 0] if maps.ndim == 4 and maps.shape[1] == 1 else maps).float())
        if output.values.ndim != 3 or output.values.shape[0] != views.image.shape[0]:
            found = tuple(output.values.shape)
            raise DepthcliError(f"{type(self).__name__} must return (B, h, w) or (B, 1, h, w), not {found}.")
        return output

    def own_weights(self) -> dict[str, Tensor]:
        prefixes = tuple(f"{name}." for name in self.fetched)
        return {name: value for name, value in self.state_dict().items() if not name.startswith(prefixes)}

    def load_own_weights(self, weights: dict[str, Tensor], source: object) -> None:
        expected = {name: tuple(value.shape) for name, value in self.own_weights().items()}
        found = {name: tuple(value.shape) for name, value in weights.items()}
        if wrong := sorted(name for name in expected | found if expected.get(name) != found.get(name)):
            raise DepthcliError(
                f"{source}: the weights do not fit this network. {len(wrong)} differ; the first is {wrong[0]}, "
                f"which is {found.get(wrong[0], 'absent')} in the file and {expected.get(wrong[0], 'absent')} here."
            )
        self.load_state_dict(weights, strict=False)
