import numpy as np
import pytest

import depthcli
from oracles import depth_scores
from support import save


def test_every_depth_metric_matches_an_independent_loop():
    dataset = depthcli.open_dataset("synthetic", rooms=3, resolution="96x72").replace(
        protocol=depthcli.Protocol(farthest=4)
    )
    random, rows = np.random.default_rng(0), []
    for frame in dataset.split("train"):
        truth = frame.read_target().astype(float)
        pred = np.load(save(f"p/{frame.name}.depth.npy", truth * random.lognormal(0.1, 0.3, truth.shape)))
        rows.append(depth_scores(pred.clip(max=4)[truth < 4], truth[truth < 4]))
    found = depthcli.evaluate(None, dataset, "train", predictions="p").metrics
    assert {name: found[name] for name in rows[0]} == pytest.approx(
        {name: np.mean([row[name] for row in rows]) for name in rows[0]}, rel=1e-4
    )
