"""Several datasets in a run, labels of every kind, and fine-tuning."""

import tomllib
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

import depthcli
from depthcli import Kind, Output, Recipe, Truth
from depthcli.data.batches import Batches
from depthcli.data.store import FrameStore
from depthcli.io.run_folder import RunFolder
from support import TINY_DATA, TINY_RUN, noise_image, save

DEPTH = torch.linspace(1, 5, 2 * 16 * 16).view(2, 16, 16)
MAPS = {Kind.DEPTH: DEPTH, Kind.RELATIVE: 7 * DEPTH, Kind.INVERSE: 3 / DEPTH + 2}


@pytest.mark.parametrize("label", MAPS)
@pytest.mark.parametrize("predicted", MAPS)
def test_the_default_loss_asks_only_for_what_both_kinds_know(predicted, label):
    def loss(values):
        output = Output(values)
        output.kind = predicted
        others = {} if label == Kind.DEPTH else {label.value: MAPS[label]}
        truth = Truth(0 * DEPTH if others else DEPTH, torch.eye(3), torch.zeros(2, 3, 16, 16), **others)
        return sum(term.mean for term in depthcli.Network().loss(output, truth, Recipe()).values())

    assert loss(MAPS[predicted]) < 1e-4 and loss(MAPS[predicted].flip(1)) > 0.05
    assert (loss(2 * MAPS[predicted]) > 1) == (predicted == label == Kind.DEPTH)


def test_datasets_take_turns_by_weight_and_each_goes_through_its_frames():
    datasets = [depthcli.open_dataset("synthetic", rooms=rooms, resolution="32x24") for rooms in (10, 2)]
    stores = [FrameStore(dataset, dataset.frames, Recipe(), cached=False) for dataset in datasets]
    batches = Batches(stores, Recipe(batch_size=4), 0, 1, torch.device("cpu"), weights=(1, 3))
    assert all([pick.store for pick in batches.picks(step)] == [0, 1, 1, 1] for step in (0, 7, 251))
    seen = Counter((pick.store, pick.frame) for step in range(12) for pick in batches.picks(step))
    assert sorted(seen.values()) == [1] * 12 + [9] * 4


def test_a_run_on_several_datasets_keeps_and_resumes_them_all(cli):
    for index in range(10):
        save(f"photos/images/{index}.png", noise_image(seed=index))
        save(f"photos/inverse/{index}.png", np.tile(np.arange(48, dtype=np.uint8)[:, None], 64))
    data = "--data", "synthetic:rooms=4,resolution=64x48", "--data", "folder:root=photos,weight=3"
    cli(
        "train",
        "simple",
        *data,
        "--size",
        "64x48",
        "--target-size",
        "32x24",
        "--batch-size",
        4,
        "--steps",
        30,
        "--out",
        "run",
    )
    cli("train", "--resume", "--out", "run", "--steps", 40)
    first, second = tomllib.loads(Path("run/config.toml").read_text())["data"]
    assert (first["rooms"], first["clutter"], second["weight"]) == (4, 0.875, 3)
    last = RunFolder(Path("run")).read_rows()[-1]
    assert last["loss_inverse"] > 0 and last["abs_rel"] > 0 and last["folder-2/misordered"] < 50
    assert (
        "one --root for each"
        in cli("train", "simple", "--data", "nyu", "--data", "tum", "--root", ".", status=2).stderr
    )


def test_what_predict_wrote_is_a_label_folder(cli, tiny_run):
    for index in range(3):
        save(f"photos/day/{index}.jpg", noise_image(seed=index))
    cli("predict", "photos", "--model", tiny_run, "--out", "labels", "--fov", 80, "--png-scale", 4000)
    frame = depthcli.open_dataset("folder", "labels")[1]
    expected = depthcli.load(tiny_run).predict("photos/day/1.jpg", fov=80)
    assert np.abs(frame.read_target() - expected.values).max() < 1e-3 and frame.read_camera((64, 48)) == expected.camera
    cli("train", "simple", "--data", "folder", "--root", "labels", "--steps", 1, "--size", "64x48")


class Described(depthcli.Network):
    def __init__(self):
        super().__init__()
        self.depth = torch.nn.Parameter(torch.ones(1, 1, 1))

    def forward(self, views):
        return Output(self.depth.expand(len(views.image), 2, 2), descriptor=views.image.mean((2, 3)))


def wall(root, colour, label, values):
    for index in range(10):
        save(f"{root}/images/{index}.png", np.full((48, 64, 3), colour, np.uint8) + np.uint8(index))
        save(f"{root}/{label}/{index}.npy", np.ones((48, 64)) * values(index))
    return f"folder:root={root}"


def test_fine_tuning_keeps_the_parents_scenes_and_says_when_it_got_worse(install, caplog):
    recipe = Recipe(steps=10, batch_size=2, size=(32, 24), colour=0, lr=0.05)
    install(depthcli.ModelSpec("described", "", Described, recipe=recipe))
    depthcli.train("described", data=wall("red", (200, 0, 0), "depth", lambda _: 1.0), out="parent")
    green, blue = (
        wall("green", (0, 200, 0), "depth", lambda n: 3.0 if n < 9 else 1.0),
        wall("blue", (0, 0, 200), "relative", lambda _: 1.0),
    )
    run = depthcli.train("described", data=[green, blue], init="parent", out="child")
    assert run.got_worse and "validates worse than parent" in caplog.text
    kinds = [depthcli.load("child").predict(f"{name}/images/0.png").kind for name in ("red", "green", "blue")]
    assert kinds == ["depth", "depth", "relative"]


def test_fine_tuning_shows_before_and_after(cli, tiny_run):
    save(
        "c.toml",
        "data = 'synthetic'\nsize = '64x48'\n[data_options]\n"
        + "\n".join(f"{k} = {v!r}" for k, v in TINY_DATA.items()),
    )
    told = cli("train", "simple", "--config", "c.toml", "--init", tiny_run, "--steps", TINY_RUN["steps"]).stderr
    before = RunFolder(tiny_run).read_rows()[-1]["abs_rel"]
    assert f"abs_rel {before:.4f} → " in told


def test_a_new_scenes_scale_does_not_spread_to_other_scenes(install):
    recipe = Recipe(steps=30, batch_size=2, size=(32, 24), colour=0, lr=0.05, anchor=0.1)
    install(depthcli.ModelSpec("described", "", Described, recipe=recipe))
    depthcli.train("described", data=wall("red", (200, 0, 0), "depth", lambda _: 1.0), out="parent")
    run = depthcli.train(
        "described", data=wall("green", (0, 200, 0), "depth", lambda _: 3.0), init="parent", out="child"
    )
    depthcli.train(out="child", resume=True, steps=32, epochs=0)
    depthcli.train("described", data=wall("blue", (0, 0, 200), "depth", lambda _: 0.5), init="child", out="grandchild")
    depthcli.export_onnx("grandchild", "m.onnx")
    for model in map(depthcli.load, ("grandchild", "m.onnx")):
        depths = [model.predict(f"{name}/images/0.png").values.mean() for name in ("red", "green", "blue")]
        assert depths == pytest.approx([1, 3, 0.5], rel=0.05) and not run.got_worse
