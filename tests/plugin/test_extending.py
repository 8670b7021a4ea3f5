"""A plugin can add a field, and a command, with no edit to the core."""

import json
from pathlib import Path

import click
import numpy as np
import pytest
import torch

import depthcli
from depthcli import Camera, CommandSpec, Dataset, DatasetSpec, FieldSpec, Frame, ModelSpec, Recipe
from depthcli.data.batches import Batches, Pick
from depthcli.data.store import FrameStore
from depthcli.io.run_folder import RunFolder
from depthcli.plugin.registry import registry

CAMERA = Camera.centred(52, (64, 48))
RECIPE = Recipe(
    epochs=0, steps=60, batch_size=4, lr=0.05, size=(32, 24), zoom=1.5, rotation=10, colour=0, validate_every=99
)
READS = []


class Wind(depthcli.Field):
    """A vector in camera axes: it turns with the camera."""

    channels = 3

    def convert(self, values):
        return values.astype(np.float32)

    def valid(self, values):
        return values.any(axis=-1)

    def warp(self, cached, warp):
        return torch.einsum("bij,bjhw->bihw", warp.tensor(warp.rotations), warp.nearest(cached, 0))

    def score(self, pred, truth, scoring):
        return {"wind_error": depthcli.Pooled(float(np.abs(pred - truth).mean()), truth.size)}


class Forecast(depthcli.Network):
    def __init__(self):
        super().__init__()
        self.gain, self.depth = torch.nn.Parameter(torch.zeros(())), torch.nn.Parameter(torch.ones(1, 1, 1))

    def forward(self, views):
        return depthcli.Output(self.depth.expand(len(views.image), 2, 2), wind=self.gain * views["wind"])

    def loss(self, output, truth, recipe):
        errors = (output["wind"] - truth["wind"]).square().sum(1)
        return {**super().loss(output, truth, recipe), "wind": depthcli.masked_loss(errors, truth["wind"].any(1))}


def rays():
    READS.append(1)
    return CAMERA.back_project(np.ones((48, 64), np.float32))


def open_weather(root):
    image, depth = np.zeros((48, 64, 3), np.uint8), np.full((48, 64), 2.0)
    return Dataset(
        [Frame(f"{n}", f"{n}", lambda: image, lambda: depth, camera=CAMERA, fields={"wind": rays}) for n in range(8)]
    )


@pytest.fixture(autouse=True)
def weather(install):
    install(FieldSpec("wind", "", Wind))
    install(DatasetSpec("weather", "", open_weather, layout=None))
    install(ModelSpec("forecast", "", Forecast, recipe=RECIPE, reads=("wind",), writes=("wind",)))


@pytest.mark.parametrize("views", [0, 2])
def test_a_new_field_is_trained_scored_and_exported(cli, views):
    depthcli.check_model("forecast"), depthcli.check_dataset("weather")
    cli("train", "forecast", "--data", "weather", "--views", views, "--out", "run")
    validation = RunFolder(Path("run")).read_rows()[-1]
    scores = json.loads(cli("eval", "run", "--data", "weather", "--json").stdout)["metrics"]
    assert scores["wind_error"] == pytest.approx(validation["wind_error"]) and scores["wind_error"] < 0.03
    if not views:
        depthcli.export_onnx("run", "m.onnx")
        found = depthcli.load("m.onnx").predict(np.zeros((48, 64, 3), np.uint8), wind=rays())
        assert np.abs(found.fields["wind"] - rays()).mean() < 0.03


def test_a_new_field_is_cached_and_follows_the_camera():
    dataset = depthcli.open_dataset("weather")
    FrameStore(dataset, dataset.frames, RECIPE, ("image", "wind"))
    READS.clear()
    store = FrameStore(dataset, dataset.frames, RECIPE, ("image", "wind"))
    views, _ = Batches([store], RECIPE, 0, 1, torch.device("cpu")).load([Pick(0, view) for view in range(16)])
    assert len(READS) <= 4, "a few frames are read for their size, and none is decoded again"
    # Each vector was its pixel's ray, so it must be the new camera's ray through its new pixel.
    x, y, z = (views.intrinsics @ views["wind"].flatten(2)).unflatten(2, (24, 32)).unbind(1)
    assert (x / z - torch.arange(32))[z > 0].abs().max() < 1 and (y / z - torch.arange(24)[:, None])[
        z > 0
    ].abs().max() < 1


def test_a_model_is_told_what_the_data_lacks(cli):
    assert "reads the field 'wind'" in cli("train", "forecast", "--data", "synthetic", status=1).stderr


def test_a_plugin_adds_a_command_and_a_broken_one_stops_nothing(cli, install):
    install(CommandSpec("hello", "", click.Command("hello", callback=lambda: click.echo("hi"))))
    install(CommandSpec("hollow", "", "nowhere:command"))
    assert cli("hello").stdout == "hi\n" and "hollow" in cli("--help").stdout
    assert "nowhere:command" in cli("hollow", "--any", status=1).stderr
    assert registry().commands["bench"].factory.startswith("depthcli_bench")
