"""Takes the deep levels out of a stereo model in which they are dead: python recipes/prune.py deep.safetensors out

In the shipped weights the last ReLU of each gave only zeros, so this changes no result. Compare the scores after it.
"""

import sys
from dataclasses import replace
from pathlib import Path

from depthcli.io.model_file import read_model, write_model
from depthcli.plugin.models import build_network
from depthcli_stereo import STEREO
from depthcli_stereo.matcher.propagation import KEY

FORMER_NAMES = {"merges.0": "merges.2", "mixes.0": "mixes.1", "mixes.1": "mixes.2", "spreads.0": "spreads.1"}


def former_name(name: str) -> str:
    part = next((part for part in FORMER_NAMES if name.startswith(f"aggregation.{part}")), None)
    return name.replace(part, FORMER_NAMES[part]) if part else name


def main(deep: Path, out: Path) -> None:
    stored = read_model(deep)
    weights, options = dict(stored.weights), stored.card.options | {"deep": False}
    # With a context of zeros, only the biases of the layers that read it are left.
    weights["aggregation.gates.1.from_rivals.bias"] += weights["aggregation.gates.1.from_picture.bias"]
    weights["aggregation.spreads.1.barriers"] = weights["aggregation.spreads.1.guide.bias"][:: 1 + 2 * KEY].clone()
    kept = {name: weights[former_name(name)] for name in build_network(STEREO, options).own_weights()}
    write_model(out, replace(stored, card=replace(stored.card, options=options), weights=kept))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
