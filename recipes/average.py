"""Averages a run's weights with those that it started from: python recipes/average.py START RUN OUT

That keeps what both knew, as in WiSE-FT (Wortsman et al., 2022).
"""

import sys
from dataclasses import replace
from pathlib import Path

from depthcli.io.model_file import read_model, write_model


def main(start: Path, run: Path, out: Path) -> None:
    before, after = read_model(start), read_model(run)
    # LoRA that the run added began with an `up` of zero.
    added = {name: 0 * weight if name.endswith(".up") else weight for name, weight in after.weights.items()}
    weights = {name: (weight + after.weights[name]) / 2 for name, weight in (added | before.weights).items()}
    # The start has described the same frames, and each repeat would make other scenes seem more familiar.
    write_model(out, replace(after, weights=weights, descriptors=before.descriptors))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
