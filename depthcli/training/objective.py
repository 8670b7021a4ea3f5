"""From a batch to its loss terms."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from depthcli.kinds import Kind
from depthcli.ops.devices import Compute
from depthcli.plugin.losses import LossTerm
from depthcli.plugin.network import Network
from depthcli.plugin.recipe import Recipe
from depthcli.plugin.tensors import Output, Truth, Views, resize_maps

Losses = dict[str, LossTerm]


class Objective(nn.Module):
    """As one module, it is what DistributedDataParallel wraps."""

    def __init__(self, network: Network, kind: Kind, recipe: Recipe, compute: Compute) -> None:
        super().__init__()
        self.network, self.kind, self.recipe, self.compute = network, kind, recipe, compute

    def predict(self, views: Views, truth: Truth) -> Output:
        """At the truth's size."""
        with self.compute.autocast():
            output = self.network.run(views)
        output.kind = self.kind
        return output.map(lambda maps: resize_maps(maps, (truth.values.shape[2], truth.values.shape[1])))

    def forward(self, views: Views, truth: Truth, progress: float = 1) -> tuple[Losses, Tensor | None]:
        """Returns the images' descriptors too."""
        output, recipe = self.predict(views, truth), self.recipe
        if progress < recipe.normal_warmup:
            recipe = replace(recipe, normal_weight=recipe.normal_weight * progress / recipe.normal_warmup)
        terms = {name: _as_term(term, truth) for name, term in self.network.loss(output, truth, recipe).items()}
        return terms, None if output.descriptor is None else output.descriptor.detach()


def _as_term(term: LossTerm | Tensor, truth: Truth) -> LossTerm:
    if isinstance(term, LossTerm):
        return term._replace(count=torch.as_tensor(term.count, device=term.sum.device))
    count = (truth.values > 0).sum()
    return LossTerm(term * count, count)


def total_of(terms: Losses) -> Tensor:
    return torch.stack([term.mean * term.weight for term in terms.values()]).sum()


def added(first: Losses, second: Losses) -> Losses:
    """With no gradient. The first may be empty."""
    return {
        name: LossTerm(term.sum.detach() + first[name].sum, term.count + first[name].count, term.weight)
        if first
        else term._replace(sum=term.sum.detach())
        for name, term in second.items()
    }


def loss_row(terms: Losses) -> dict[str, float]:
    return {"loss": float(total_of(terms))} | {f"loss_{name}": float(term.mean) for name, term in terms.items()}
