"""What users stored with a release opens, predicts the same and resumes."""

import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import depthcli
from depthcli.training.config import make_config, read_settings
from released import predictions, rebuild
from support import noise_image

HERE = Path(__file__).parent
OUTLINES = json.loads(gzip.decompress((HERE / "format-1-outlines.json.gz").read_bytes()))
EXPECTED = json.loads((HERE / "format-1/expected.json").read_text())


def test_the_stored_run_of_format_1_predicts_reports_and_resumes(cli):
    run = shutil.copytree(HERE / "format-1", "run")
    values = depthcli.load(run, device="cpu", precision="float32").predict(noise_image()).values
    assert values[::16, ::16].ravel().tolist() == pytest.approx(EXPECTED, rel=1e-4)
    cli("report", run)
    assert "Resuming at step 12 of 14" in cli("train", "--resume", "--out", run, "--steps", 14).stderr
    assert "Resuming at step 14 of 16" in cli("train", "--resume", "--out", run, "--steps", 16).stderr


def test_a_stored_run_is_not_given_an_augmentation_that_it_never_had():
    assert (
        make_config(read_settings(HERE / "format-1/config.toml") | {"model": "stereo", "model_options": {}}).recipe.jpeg
        == 0
    )
    assert make_config({"model": "stereo", "data": "synthetic"}).recipe.jpeg > 0


def test_an_export_of_format_1_predicts_the_same():
    values = depthcli.load(HERE / "format-1.onnx").predict(noise_image()).values
    assert values[::16, ::16].ravel().tolist() == pytest.approx(EXPECTED, rel=1e-3)


@pytest.mark.parametrize("label", OUTLINES["runs"])
def test_every_model_of_format_1_predicts_and_trains_on_as_it_did(label):
    stored = OUTLINES["runs"][label]
    for name, outline in (OUTLINES["encoders"] | {"run": stored["files"]}).items():
        rebuild(outline, name)
    before, after = np.array(stored["predictions"]), np.array(stored["after_two_more_steps"])
    np.testing.assert_allclose(predictions("run"), before, rtol=1e-3)
    depthcli.train(out="run", resume=True, steps=4, device="cpu")
    assert np.abs(predictions("run") - after).mean() < 0.1 * np.abs(after - before).mean()
    shutil.rmtree("run")  # eigen's takes a gigabyte
