import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file

import depthcli
from depthcli import Output, Recipe, Truth, Views
from depthcli.geometry.resize import resize_image
from depthcli.plugin.models import build_network
from depthcli.plugin.registry import registry
from depthcli_mono.dino.vit import VisionTransformer
from oracles import plain_eigen, plain_simple
from support import TINY_DATA, noise_image, room, save, tiny_dinov2

PLAIN_LAYERS = {"eigen": plain_eigen, "simple": plain_simple}
DINO_RUN = {
    "data": "synthetic",
    "data_options": TINY_DATA,
    "size": "56x42",
    "target_size": "32x24",
    "batch_size": 4,
    "steps": 10,
}


def build(name, **options):
    return build_network(registry().models[name], options)


def test_published_parameter_counts():
    with torch.device("meta"):
        counts = [sum(weight.numel() for weight in build(name).parameters()) for name in ("simple", "eigen")]
    assert counts[0] == 11_937 and round(counts[1], -5) == 70_900_000


def test_eigens_two_stages_train_one_stack_each():
    network = build("eigen", stages="coarse-then-fine")
    for progress, trained in ((0.1, "coarse"), (0.9, "fine")):
        network.zero_grad()
        network.begin_step(progress)
        depth = network(Views(torch.rand(2, 3, 228, 304), torch.eye(3).repeat(2, 1, 1)))
        depth.sum().backward()
        assert depth.shape == (2, 1, 55, 74)
        assert {name.startswith(trained) for name, weight in network.named_parameters() if weight.grad is not None} == {
            True
        }


def test_eigens_scale_invariant_loss_worked_by_hand():
    with torch.device("meta"):
        network = build("eigen", loss="scale-invariant")
    pred, truth = (
        torch.tensor([[[1.0, 3, 50]]]).exp(),
        Truth(torch.tensor([[[1.0, 1, 0]]]), torch.eye(3), torch.zeros(1, 3, 1, 3)),
    )
    assert network.loss(Output(pred), truth, Recipe())["depth"].mean == pytest.approx((1 + 9) / 2 - 0.5 * 2**2)


@pytest.mark.parametrize("gated", [False, True])
@pytest.mark.parametrize("tune", [False, True])
def test_the_encoder_matches_transformers(gated, tune):
    reference = transformers.Dinov2Model.from_pretrained(tiny_dinov2(use_swiglu_ffn=gated))
    image = torch.randn(2, 3, 42, 84)
    ours = VisionTransformer(
        reference.config.to_dict(), load_file("encoder/model.safetensors"), adapted_layers=2, tune=tune
    )
    tokens, descriptor = ours.finish(ours.begin(image)), ours.describe(image)
    expected = reference(image).last_hidden_state
    torch.testing.assert_close((tokens[..., -32:], descriptor), (expected[:, 1:], expected[:, 0]), atol=1e-4, rtol=0)


def test_lora_weights_train_merge_and_carry_over():
    tiny_dinov2()
    depthcli.train(
        "dino", recipe="full", out="tuned", model_options={"encoder": "encoder"}, precision="float32", **DINO_RUN
    )
    network = depthcli.load("tuned", device="cpu", precision="float32").runtime.network
    views = Views(torch.rand(1, 3, 42, 56), 50 * torch.eye(3)[None])
    with torch.no_grad():
        merged = network.run(views).values
    torch.testing.assert_close(network.run(views).values, merged, rtol=1e-4, atol=0)

    depthcli.train("dino", init="tuned", out="quick", views=2, **DINO_RUN)
    before, after = load_file("tuned/model.safetensors"), load_file("quick/model.safetensors")
    assert before["encoder.layers.3.qkv.up"].any() and torch.equal(
        before["encoder.layers.3.qkv.up"], after["encoder.layers.3.qkv.up"]
    )
    assert not torch.equal(before["decoder.level.weight"], after["decoder.level.weight"])
    assert after["depthcli.familiar"].shape[1] == 32

    Path("encoder").rename("moved")
    assert depthcli.load("quick", encoder="moved").predict(noise_image()).values.shape == (48, 64)
    with pytest.raises(depthcli.DepthcliError, match="not the encoder that the model was trained on"):
        depthcli.load("quick", encoder=tiny_dinov2("other", layerscale_value=0.9))


@pytest.mark.parametrize(("had", "has"), [(1, 8), (9, 9)])
def test_the_full_recipe_keeps_all_the_lora_of_the_model_that_it_starts_from(had, has):
    options = {"encoder": tiny_dinov2(num_hidden_layers=9), "adapted_layers": had}
    one_step = DINO_RUN | {"recipe": "full", "steps": 1}
    depthcli.train("dino", out="parent", model_options=options, **one_step)
    depthcli.train("dino", out="child", init="parent", **one_step)
    assert sum(name.endswith("qkv.up") for name in load_file("child/model.safetensors")) == has


def test_a_probe_lasts_only_as_long_as_the_lora_that_it_was_fitted_to():
    one_step = DINO_RUN | {"steps": 1}
    options = {"encoder": tiny_dinov2(), "adapted_layers": 2, "probe": True}
    depthcli.train("dino", out="probed", model_options=options, **one_step)
    depthcli.train("dino", out="quick", init="probed", **one_step)
    depthcli.train("dino", out="tuned", init="quick", recipe="full", **one_step)
    depthcli.train("dino", out="again", init="tuned", **one_step)
    probes = [
        load_file(f"{run}/model.safetensors").get("probe.weight") for run in ("probed", "quick", "tuned", "again")
    ]
    assert torch.equal(*probes[:2]) and probes[2:] == [None, None]
    assert depthcli.export_onnx("quick", "m.onnx") < 5e-3


@pytest.mark.parametrize(("given", "size"), [({}, (56, 42)), ({"size": "70x56"}, (70, 56))])
def test_fine_tuning_keeps_the_input_size_unless_given_another(given, size):
    one_step = DINO_RUN | {"steps": 1}
    depthcli.train("dino", out="parent", model_options={"encoder": tiny_dinov2()}, **one_step)
    del one_step["size"]
    depthcli.train("dino", out="child", init="parent", **one_step | given)
    assert depthcli.load("child").card.size == size


def test_a_resnet_encoder_trains_stays_out_of_the_model_file_and_exports():
    transformers.ResNetModel(
        transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 8, 16, 16], depths=[1] * 4)
    ).save_pretrained("resnet")
    depthcli.train("dino", out="run", model_options={"encoder": "resnet"}, **DINO_RUN)
    assert not any(name.startswith("encoder") for name in load_file("run/model.safetensors"))
    assert depthcli.export_onnx("run", "m.onnx") < 5e-3


def test_with_no_network_and_no_cache_one_message_says_what_to_fetch(tmp_path):
    env = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    command = [sys.executable, "-m", "depthcli", "predict", save("a.png", noise_image())]
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert (
        done.returncode == 1
        and len(done.stderr.splitlines()) == 1
        and "hf download facebook/dinov2-small" in done.stderr
    )


def meadow():
    """Green hills, between rows 210 and 270, under a blue sky with clouds."""
    clouds = sum(resize_image(noise_image(4 * n, 8 * n, n), (640, 480))[..., :1] / n for n in (1, 2, 4, 8)) / 100 - 2.4
    sky = np.linspace((70, 130, 230), (255, 255, 255), 480)[:, None]
    grass = resize_image(noise_image(320, 240), (640, 480)) * (0.2, 0.3, 0.1) + (40, 80, 20)
    is_sky = np.arange(480)[:, None] < 240 + 30 * np.sin(np.arange(640) / 90)
    return np.where(is_sky[..., None], sky + clouds.clip(0, 1) * (255 - sky), grass).astype(np.uint8)


def test_the_shipped_weights_are_small_and_state_their_terms(cli):
    assert sum(registry().models[name].weights.stat().st_size for name in ("dino", "dino-indoor", "stereo")) < 30e6
    assert "non-commercial" in cli("plugins", "list").stdout


@pytest.mark.parametrize("precision", [None, "float32"])
def test_dino_finds_the_sky_and_none_in_a_room(precision):
    model, grain = depthcli.load("dino", precision=precision), np.random.default_rng(0).normal(0, 2, (480, 640, 3))
    outside = model.predict((meadow() + grain).clip(0, 255).astype(np.uint8))  # without grain it is a drawing
    assert np.isinf(outside.values[:200]).mean() > 0.9 and not outside.sky[280:].any()
    assert not model.predict(room((640, 480)).read_image()).sky.any()


@pytest.mark.parametrize("name", ["dino", "dino-indoor"])
def test_the_shipped_weights_measure_rooms_and_only_rooms(cli, name):
    frames = [room((640, 480), index) for index in range(4)]
    for index, frame in enumerate(frames):
        save(f"in/{index}.png", frame.read_image())
    save("in/meadow.png", meadow())
    cli("predict", "in", "--model", name, "--out", "o", "--format", "npy")
    assert json.loads(Path("o/meadow.json").read_text())["kind"] == "relative"
    errors = [
        np.abs(np.load(f"o/{index}.depth.npy") / frame.read_target() - 1).mean() for index, frame in enumerate(frames)
    ]
    assert np.mean(errors) < 0.2


def test_the_shipped_probe_judges_images_as_the_plain_encoder_does():
    models = depthcli.load("dino"), depthcli.load("dino", probe=False)
    for image in (meadow(), room((640, 480)).read_image(), Path(__file__).parents[2] / "docs/room.jpg"):
        estimated, plain = (model.predict(image) for model in models)
        assert estimated.kind == plain.kind and 0 < abs(estimated.familiarity - plain.familiarity) < 0.2


def test_dino_follows_the_focal_length():
    model, image = depthcli.load("dino"), room((320, 240)).read_image()
    np.testing.assert_allclose(
        model.predict(image, intrinsics=600).values, 2 * model.predict(image, intrinsics=300).values, rtol=1e-3
    )


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("name", PLAIN_LAYERS)
def test_the_fast_forms_equal_the_plain_layers(name, training):
    torch.manual_seed(0)
    network = build(name).place(torch.device("cpu"), torch.float32).train(training)
    for weight in network.parameters():
        weight.data += 0.003 * torch.randn_like(weight)
    width, height = registry().models[name].recipe.size
    views = Views(torch.rand(2, 3, height, width), 300 * torch.eye(3).expand(2, 3, 3))
    found = []
    for forward in (lambda network, views: network.run(views).values, PLAIN_LAYERS[name]):
        torch.manual_seed(1)
        values = forward(network, views)
        found.append((values, *torch.autograd.grad(values.square().mean(), next(network.parameters()))))
    sampled = name == "simple" and training  # its first statistics come from a ninth of the pixels
    # In eigen, noise of 2e-5 after a 5×5 layer flips enough maxima and ReLUs to move the first gradient by 4%.
    limits = (5e-3, 0.25) if sampled else (1e-5, 0.1 if name == "eigen" else 1e-2)
    for ours, plain, limit in zip(*found, limits, strict=True):
        assert (ours - plain).norm() < limit * plain.norm()
