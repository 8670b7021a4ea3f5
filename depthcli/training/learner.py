"""A network and its optimisers: takes steps, and saves and restores all that they change."""

import warnings
from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from depthcli.data.batches import Batch
from depthcli.errors import UsageError
from depthcli.kinds import Kind
from depthcli.ops.devices import Compute
from depthcli.ops.process_group import ProcessGroup
from depthcli.ops.wide_linear import FactoredGradient, WideLinear
from depthcli.plugin.network import Network
from depthcli.plugin.recipe import Recipe
from depthcli.training.cuda_graphs import StepGraphs, Stepped
from depthcli.training.descriptors import DescriptorBank, MetricFrame
from depthcli.training.objective import Losses, Objective, added, total_of
from depthcli.training.optimisers import (
    clip_gradients,
    load_optimiser_tensors,
    make_optimisers,
    optimiser_tensors,
    rate_share,
)


class Learner:
    def __init__(
        self, network: Network, kind: Kind, recipe: Recipe, compute: Compute, group: ProcessGroup, seed: int, total: int
    ) -> None:
        self.network, self.recipe, self.group, self.seed, self.total = network, recipe, group, seed, total
        self.objective = Objective(network.place(compute.device, compute.dtype), kind, recipe, compute)
        self.optimisers = make_optimisers(network, recipe, compute.dtype)
        self.graphs = StepGraphs() if compute.device.type == "cuda" and group.size == recipe.accumulate == 1 else None
        self.share: Tensor | float = torch.zeros((), device=compute.device) if self.graphs else 0.0
        """Of the peak learning rate. A graph can read it only from the device."""
        if not self.optimisers:
            raise UsageError("This network has no weights to train.")
        # A 1×1 kernel has two spellings of one layout, which DistributedDataParallel takes for two layouts.
        warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
        self.shared = DistributedDataParallel(self.objective, find_unused_parameters=True) if group.size > 1 else None
        wide = [layer for layer in network.modules() if isinstance(layer, WideLinear)]
        self.factored = list(map(FactoredGradient, wide)) if recipe.clip and not self.shared else []
        self.bank = DescriptorBank(group)
        self.anchors: dict[str, Tensor] = {}
        self.step = 0

    def anchor_here(self) -> None:
        """Has each step pull the weights back towards their present values, as in L2-SP (Li et al., 2018)."""
        self.anchors = {n: w.detach().clone() for n, w in self.network.named_parameters() if w.requires_grad}

    def take_step(self, parts: list[Batch], frames: Sequence[list[MetricFrame | None]] = ()) -> Losses:
        """One update from this device's parts of a batch. Returns their terms, unsynchronised."""
        progress = self.step / self.total
        later: Losses = {}
        with torch.no_grad():  # each term's divisor must be known before the first backward pass
            for part in parts[1:]:
                later = added(later, self.objective.eval()(*part)[0])
        # Reseeding each step leaves no random state to save.
        torch.manual_seed(int(np.random.SeedSequence([self.seed, 2, self.step, self.group.rank]).generate_state(1)[0]))
        self.network.train().begin_step(progress)
        share, mode = rate_share(self.recipe, self.step, self.total), self.network.step_mode()
        self.share = self.share.fill_(share) if isinstance(self.share, Tensor) else share

        if self.graphs and mode is not None and progress >= self.recipe.normal_warmup:
            sums, descriptors = self.graphs.run(lambda part: self._learn([part], later, progress), parts[0], mode)
        else:
            sums, descriptors = self._learn(parts, later, progress)
        for seen, found in zip(frames, descriptors, strict=False):
            if found is not None:
                self.bank.remember(self.step, seen, found)
        self.step += 1
        return sums

    def _learn(self, parts: list[Batch], later: Losses, progress: float) -> Stepped:
        sums: Losses = {}
        described = []
        for index, part in enumerate(parts):
            with self.shared.no_sync() if self.shared and index < len(parts) - 1 else nullcontext():
                terms, descriptors = (self.shared or self.objective)(*part, progress)
                if index == 0:
                    counts = self.group.add(torch.stack([term.count for term in added(later, terms).values()]))
                whole = {name: term._replace(count=n) for (name, term), n in zip(terms.items(), counts, strict=True)}
                # DistributedDataParallel averages gradients, but these shares are to be added.
                (total_of(whole) * self.group.size).backward()
            sums = added(sums, terms)
            described.append(descriptors)
        self._update()
        return sums, described

    def _update(self) -> None:
        if self.recipe.clip:
            clip_gradients(self.network, self.recipe.clip, self.factored)
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = group["peak"] * self.share
            optimiser.step()
            optimiser.zero_grad()
        with torch.no_grad():
            for name, anchor in self.anchors.items():
                self.network.get_parameter(name).lerp_(anchor, self.recipe.anchor * self.share)

    def state(self) -> dict[str, Tensor]:
        groups = {
            "weights": self.network.own_weights(),
            "optimisers": optimiser_tensors(self.optimisers),
            "descriptors": self.bank.tensors,
            "anchors": self.anchors,
        }
        return {f"{group}/{name}": value for group, tensors in groups.items() for name, value in tensors.items()}

    def restore(self, state: dict[str, Tensor], step: int, source: object) -> None:
        def group(name: str) -> dict[str, Tensor]:
            return {key.partition("/")[2]: value for key, value in state.items() if key.startswith(f"{name}/")}

        self.network.load_own_weights(group("weights"), source)
        load_optimiser_tensors(self.optimisers, group("optimisers"))
        self.bank.tensors = {name: value.clone() for name, value in group("descriptors").items()}
        self.anchors = {name: value.to(self.group.device, copy=True) for name, value in group("anchors").items()}
        self.step = step
