"""The optimisers that a recipe can name, and the learning-rate schedule."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from depthcli.ops.wide_linear import FactoredGradient
from depthcli.plugin.network import Network
from depthcli.plugin.recipe import Recipe

NEWTON_SCHULZ, ITERATIONS = (3.4445, -4.775, 2.0315), 5
MUON_SIDES = range(16, 1025)
"""A matrix's shorter side. Adam takes thinner ones, which gain nothing, and larger ones, which cost too much."""
ADAM_STEP_SIZE = 0.2
"""The usual root mean square of Adam's update, which Muon's is scaled to so that both take one rate."""


def _newton_schulz(gram: Tensor, steps: int) -> Tensor:
    """The matrix that takes x through so many steps, from x·xᵀ alone, which is far smaller than a wide x."""
    a, b, c = NEWTON_SCHULZ
    factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
    factor.diagonal(dim1=1, dim2=2).add_(a)
    return factor if steps == 1 else _newton_schulz(factor @ gram @ factor, steps - 1) @ factor


class Muon(Optimizer):
    """Momentum whose update is made orthogonal (Jordan et al., 2024).

    torch's own takes no convolution kernels, and insists on bfloat16 where that is emulated.
    """

    def __init__(self, groups: list[dict[str, Any]], weight_decay: float, dtype: torch.dtype) -> None:
        super().__init__(groups, {"weight_decay": weight_decay})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape, kept = defaultdict(list), 1 - group["lr"] * group["weight_decay"]
            for weight in group["params"]:
                if weight.grad is not None:
                    by_shape[weight.shape].append(weight)
            for weights in by_shape.values():
                updates = self._orthogonalise(torch.stack([self._momentum(weight) for weight in weights]))
                updates = updates.float() * (group["lr"] * (ADAM_STEP_SIZE * max(updates.shape[1:]) ** 0.5))
                for weight, update in zip(weights, updates, strict=True):
                    rows = weight.movedim(1, -1)
                    rows.mul_(kept).sub_(update.reshape(rows.shape))

    def _momentum(self, weight: Tensor) -> Tensor:
        assert weight.grad is not None
        if not self.state[weight]:
            self.state[weight]["momentum"] = torch.zeros_like(weight)
        momentum = self.state[weight]["momentum"].lerp_(weight.grad, 0.05)
        # The order of the columns is free, and a kernel lies with its channels last.
        return weight.grad.lerp(momentum, 0.95).movedim(1, -1).flatten(1)

    def _orthogonalise(self, matrices: Tensor) -> Tensor:
        tall = matrices.shape[1] > matrices.shape[2]
        x = matrices / torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True).clamp(min=1e-12)
        x = (x.mT if tall else x).to(self.dtype)
        # With fewer bits than float32's, the rounding errors of a carried Gram matrix can explode.
        carries = x.is_cpu and x.dtype == torch.float32 and x.shape[2] >= 2 * x.shape[1]
        for steps in (ITERATIONS,) if carries else (1,) * ITERATIONS:
            x = _newton_schulz(x @ x.mT, steps) @ x
        return x.mT if tall else x


def make_optimisers(network: Network, recipe: Recipe, dtype: torch.dtype) -> list[Optimizer]:
    groups: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for parameters, multiple in network.rate_groups():
        sorted_out: dict[tuple[str, bool], list[nn.Parameter]] = defaultdict(list)
        for weight in parameters:
            if weight.requires_grad:
                is_matrix = weight.ndim > 1 and min(len(weight), weight[0].numel()) in MUON_SIDES
                name = "adamw" if recipe.optimizer == "muon" and not is_matrix else recipe.optimizer
                sorted_out[name, weight.ndim > 1].append(weight)
        for (name, decays), weights in sorted_out.items():
            rate = recipe.lr * multiple
            decay = recipe.weight_decay if decays else 0
            groups[name].append({"params": weights, "lr": rate, "peak": rate, "weight_decay": decay})
    on_cuda = any(weight.is_cuda for weight in network.parameters())
    makers = {
        "adamw": lambda found: torch.optim.AdamW(found, betas=(0.9, 0.98), fused=True, capturable=on_cuda),
        "sgd": lambda found: torch.optim.SGD(found, momentum=recipe.momentum, fused=True),
        "muon": lambda found: Muon(found, recipe.weight_decay, dtype),
    }
    return [makers[name](found) for name, found in sorted(groups.items())]


def clip_gradients(network: Network, longest: float, factored: Iterable[FactoredGradient] = ()) -> None:
    pending = [gradient for gradient in factored if gradient.factors]
    gradients = [weight.grad for weight in network.parameters() if weight.grad is not None]
    # On a CPU, torch's norm of 50 million numbers takes one thread and is 0.4% short; by rows it is neither.
    parts = [g.norm(dim=1) if g.is_cpu and g.ndim == 2 else g for g in gradients]
    norm = nn.utils.get_total_norm(parts + [gradient.norm() for gradient in pending])
    nn.utils.clip_grads_with_norm_(network.parameters(), longest, norm)
    for gradient in pending:
        gradient.multiply_out((longest / norm).clamp(max=1))


def rate_share(recipe: Recipe, step: int, total: int) -> float:
    """The share of the peak rate at a step: a rise, a plateau, and a fall."""
    rise = (step + 1) / max(1, recipe.warmup * total)
    fall = (total - step) / max(1, recipe.cooldown * total)
    return min(rise, 1, fall)


def optimiser_tensors(optimisers: list[Optimizer]) -> dict[str, Tensor]:
    return {
        f"{which}.{index}.{name}": value
        for which, optimiser in enumerate(optimisers)
        for index, state in optimiser.state_dict()["state"].items()
        for name, value in state.items()
        if isinstance(value, Tensor)
    }


def load_optimiser_tensors(optimisers: list[Optimizer], tensors: dict[str, Tensor]) -> None:
    for which, optimiser in enumerate(optimisers):
        weights = [weight for group in optimiser.param_groups for weight in group["params"]]
        states: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key, value in tensors.items():
            owner, index, name = key.split(".")
            if int(owner) == which:
                weight = weights[int(index)]
                # Fused optimisers walk raw memory, so the state must be laid out like its weight.
                states[int(index)][name] = torch.empty_like(weight).copy_(value) if value.ndim else value.clone()
        optimiser.load_state_dict(optimiser.state_dict() | {"state": states})
