import pytest

import depthcli
from depthcli.bench.inputs import write_recording
from depthcli.bench.scoring import plain_scores, write_predictions


def test_every_metric_matches_an_independent_loop(tmp_path):
    dataset = depthcli.open_dataset("folder", write_recording(tmp_path / "data", 2), max_depth=4)
    predictions = write_predictions(dataset.frames, tmp_path / "p")
    expected = plain_scores(dataset, dataset.frames, predictions)
    assert depthcli.evaluate(None, dataset, predictions=predictions).metrics == pytest.approx(expected, rel=2e-3)
