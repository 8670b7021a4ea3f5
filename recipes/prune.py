"""Cuts a large stereo model down to the usual one, to be trained further: python recipes/prune.py large small

It suits weights whose coarsest levels are dead, with a last ReLU that gives only zeros. Of each layer's channels, it
keeps the sixteen or thirty-two that have the largest weights.
"""

import sys
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import pad, pixel_unshuffle

from depthcli.io.model_file import read_model, write_model
from depthcli.plugin.models import build_network
from depthcli_stereo import STEREO
from depthcli_stereo.matcher.features import MATCHED
from depthcli_stereo.matcher.propagation import KEY

DROPPED = 16
LARGE_NAMES = {
    "aggregation.quarter_gate": "aggregation.gates.0", "aggregation.eighth_gate": "aggregation.gates.1",
    "aggregation.to_eighth.0.0": "aggregation.to_eighth", "aggregation.to_eighth.1": "aggregation.at_eighth",
    "aggregation.spread": "aggregation.spreads.1", "aggregation.merge_quarter": "aggregation.merges.2",
    "aggregation.mix_eighth": "aggregation.mixes.1", "aggregation.mix_quarter": "aggregation.mixes.2",
    "subpixel.merges.0": "subpixel.merges.1", "subpixel.merges.1": "subpixel.merges.2",
}  # fmt: skip
WRITERS_AND_READERS = {
    "encoder.to_quarter.0.0": "encoder.to_quarter.1.0",
    "encoder.to_quarter.1.0": "encoder.mix_quarter.0",
    "encoder.mix_quarter.0": "aggregation.gates.0.from_picture aggregation.score to_half_size.context",
    "to_half_size.to_quarter to_half_size.context": "to_half_size.at_quarter.0",
    "to_half_size.at_quarter.0 to_half_size.merge_quarter.enlarge":
        "to_half_size.to_eighth.0.0 to_half_size.mix_quarter.0",
    "to_half_size.mix_quarter.0": "to_half_size.merge_half.enlarge",
    "subpixel.to_quarter.0.0": "subpixel.to_quarter.1.0",
    "subpixel.to_quarter.1.0 subpixel.merges.1.enlarge": "subpixel.to_eighth.0.0 subpixel.mixes.1.0",
    "subpixel.mixes.1.0": "subpixel.merges.2.enlarge",
    "subpixel.mixes.2.0": "subpixel.last",
}  # fmt: skip


def large_name(name: str) -> str:
    part = next((part for part in LARGE_NAMES if name.startswith(part)), None)
    return name.replace(part, LARGE_NAMES[part]) if part else name


def narrow(weights: dict[str, Tensor], writers: list[str], readers: list[str]) -> None:
    """A transposed convolution, which is called `enlarge`, has its axes the other way round and no bias."""
    read = {f"{name}.weight": int("enlarge" not in name) for name in readers}
    written = {f"{name}.weight": int("enlarge" in name) for name in writers}
    read_norms, written_norms = (
        sum(weights[name].transpose(0, axis).flatten(1).norm(dim=1) for name, axis in axes.items())
        for axes in (read, written)
    )
    kept = (read_norms * written_norms).topk(len(read_norms) - DROPPED).indices
    for name, axis in (read | written | {f"{name}.bias": 0 for name in writers if "enlarge" not in name}).items():
        weights[name] = weights[name].index_select(axis, kept)


def at_half_size(weight: Tensor) -> Tensor:
    """The 4×4 kernel of stride 2, as a 3×3 one on the contrast's blocks, the mean colours and grey."""
    contrast, colours = pixel_unshuffle(pad(weight, (1, 1, 1, 1)), 2).unflatten(1, (2, 3, 4)).unbind(1)
    return torch.cat([contrast.flatten(1, 2), colours.sum(2), torch.zeros_like(colours[:, :1, 0])], dim=1)


def main(large: Path, small: Path) -> None:
    stored = read_model(large)
    weights, options = dict(stored.weights), stored.card.options | {"large": False}
    for writers, readers in WRITERS_AND_READERS.items():
        narrow(weights, writers.split(), readers.split())
    weights["encoder.to_half.0.0.weight"] = at_half_size(weights["encoder.to_half.0.0.weight"])
    # Cosines survive a projection onto the matched features' principal axes.
    axes = torch.linalg.svd(weights["encoder.fine.weight"].flatten(1)).U[:, :MATCHED]
    for name in ("encoder.fine.weight", "encoder.fine.bias"):
        weights[name] = torch.tensordot(axes.T, weights[name], dims=1)
    # With a context of zeros, only the biases of the layers that read it are left.
    weights["aggregation.gates.1.from_rivals.bias"] += weights["aggregation.gates.1.from_picture.bias"]
    weights["aggregation.spreads.1.barriers"] = weights["aggregation.spreads.1.guide.bias"][:: 1 + 2 * KEY].clone()
    weights["aggregation.to_eighth.bias"] += weights["aggregation.coarse.bias"]
    kept = {name: weights[large_name(name)] for name in build_network(STEREO, options).own_weights()}
    write_model(small, replace(stored, card=replace(stored.card, options=options), weights=kept))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
