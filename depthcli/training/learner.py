"""A network and its optimisers: takes steps, and saves and restores all that they change."""

from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from torch.nn.parallel import DistributedDataParallel

from depthcli.data.batches import Batch
from depthcli.errors import UsageError
from depthcli.ops.devices import Compute
from depthcli.ops.functional import depth_normal_loss
from depthcli.plugin.network import Network, Truth, Views, resize_maps
from depthcli.plugin.recipe import Recipe
from depthcli.training.optimisers import load_optimiser_tensors, make_optimisers, optimiser_tensors, rate_share
from depthcli.training.team import Team

FAMILIAR_PICTURES = 1024


class Objective(nn.Module):
    """From a batch to its loss terms. As one module, it is what DistributedDataParallel wraps."""

    def __init__(self, network: Network, recipe: Recipe, compute: Compute) -> None:
        super().__init__()
        self.network, self.recipe, self.compute = network, recipe, compute

    def forward(self, views: Views, truth: Truth) -> tuple[dict[str, Tensor], Tensor | None]:
        with self.compute.autocast():
            output = self.network.run(views)
        values = resize_maps(output.values, (truth.values.shape[2], truth.values.shape[1]))
        descriptor = None if output.descriptor is None else output.descriptor.detach()
        return self.network.loss(output._replace(values=values), truth, self.recipe), descriptor


def pixel_counts(truth: Truth) -> Tensor:
    """How many pixels have a target, and how many a normal too."""
    if truth.normals is None:
        return (truth.values > 0).sum().repeat(2)
    return depth_normal_loss(truth.values, truth.values, truth.normals, truth.intrinsics).counts


def share_of(terms: dict[str, Tensor], shares: Tensor) -> dict[str, Tensor]:
    """Weighs means over part of a batch by that part's share of the pixels, so that they add up."""
    return {name: term * shares[int(name == "normal")] for name, term in terms.items()}


def total_of(terms: dict[str, Tensor], normal_weight: float) -> Tensor:
    return torch.stack([term * normal_weight if name == "normal" else term for name, term in terms.items()]).sum()


class Learner:
    def __init__(self, network: Network, recipe: Recipe, compute: Compute, team: Team, seed: int, total: int) -> None:
        self.network, self.recipe, self.team, self.seed, self.total = network, recipe, team, seed, total
        self.objective = Objective(network.place(compute.device, compute.dtype), recipe, compute)
        self.optimisers = make_optimisers(network, recipe, compute.dtype)
        if not self.optimisers:
            raise UsageError("This network has no weights to train.")
        self.shared = DistributedDataParallel(self.objective, find_unused_parameters=True) if team.size > 1 else None
        self.descriptors: Tensor | None = None
        self.step = 0

    def take_step(self, parts: list[Batch], frames: list[list[int]]) -> dict[str, Tensor]:
        """One update from this device's parts of a batch. Returns its share of each term, unsynchronised."""
        progress = self.step / self.total
        # Reseeding each step leaves no random state to save.
        torch.manual_seed(int(np.random.SeedSequence([self.seed, 2, self.step, self.team.rank]).generate_state(1)[0]))
        self.network.train().begin_step(progress)
        ramp = min(1, progress / self.recipe.normal_warmup) if self.recipe.normal_warmup else 1
        shares = None
        if len(parts) * self.team.size > 1:
            counts = torch.stack([pixel_counts(truth) for _, truth in parts])
            shares = counts / self.team.add(counts.sum(0)).clamp(min=1)

        sums: dict[str, Tensor] = {}
        for index, part in enumerate(parts):
            with self.shared.no_sync() if self.shared and index < len(parts) - 1 else nullcontext():
                terms, descriptors = (self.shared or self.objective)(*part)
                terms = terms if shares is None else share_of(terms, shares[index])
                # DistributedDataParallel averages gradients, but the shares are to be added.
                (total_of(terms, ramp * self.recipe.normal_weight) * self.team.size).backward()
            sums = {name: term.detach() + sums.get(name, 0) for name, term in terms.items()}
            if descriptors is not None:
                self._remember(descriptors, frames[index])
        self._update()
        return sums

    def _update(self) -> None:
        if self.recipe.clip:
            nn.utils.clip_grad_norm_(self.network.parameters(), self.recipe.clip)
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = group["peak"] * rate_share(self.recipe, self.step, self.total)
            optimiser.step()
            optimiser.zero_grad()
        self.step += 1

    def _remember(self, descriptors: Tensor, frames: list[int]) -> None:
        if self.descriptors is None:
            self.descriptors = torch.zeros(FAMILIAR_PICTURES, descriptors.shape[1], device=descriptors.device)
        for frame, descriptor in zip(frames, normalize(descriptors.float()), strict=True):
            self.descriptors[frame % FAMILIAR_PICTURES] = descriptor

    @property
    def familiar(self) -> Tensor | None:
        """The latest descriptor of each training picture, or of a sample of them, as model files keep it."""
        return None if self.descriptors is None else self.descriptors[self.descriptors.any(dim=1)].half().float().cpu()

    def state(self) -> dict[str, Tensor]:
        groups = {
            "weights": self.network.own_weights(),
            "optimisers": optimiser_tensors(self.optimisers),
            "descriptors": {} if self.descriptors is None else {"all": self.descriptors},
        }
        return {f"{group}/{name}": value for group, tensors in groups.items() for name, value in tensors.items()}

    def restore(self, state: dict[str, Tensor], step: int, source: object) -> None:
        def group(name: str) -> dict[str, Tensor]:
            return {key.partition("/")[2]: value for key, value in state.items() if key.startswith(f"{name}/")}

        self.network.load_own_weights(group("weights"), source)
        load_optimiser_tensors(self.optimisers, group("optimisers"))
        descriptors = group("descriptors").get("all")
        self.descriptors = None if descriptors is None else descriptors.to(self.team.device, copy=True)
        self.step = step
