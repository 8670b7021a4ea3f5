import os
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import depthcli
from depthcli.io.model_file import StoredModel, write_model
from depthcli.plugin.models import build_network, new_card
from depthcli.plugin.registry import registry
from support import noise_image, tiny_resnet

OWN_NETWORKS = [
    spec for spec, owner in registry().models if owner.package == "depthcli" and spec.recipe and not spec.pretrained
]


def with_random_weights(spec):
    torch.manual_seed(0)
    options = {"encoder": tiny_resnet()} if spec.name == "late-fusion" else {}
    network = build_network(spec, options)
    for weight in network.parameters():
        weight.data += 0.003 * torch.randn_like(weight)
    path = Path("m.safetensors")
    write_model(path, StoredModel(new_card(spec, network, options, spec.recipe.size), network.own_weights()))
    return path


@pytest.mark.parametrize("spec", OWN_NETWORKS, ids=lambda spec: spec.name)
def test_every_first_party_network_exports_and_runs_without_depthcli(cli, spec):
    model = spec.name if spec.weights else with_random_weights(spec)
    cli("export", model, "--out", "m.onnx")
    frame = depthcli.open_dataset("synthetic", task=spec.kind.task, resolution="400x250").frames[0]
    images = {"image": frame.read_image()} | ({"right": frame.read_right()} if "right" in spec.reads else {})
    expected = depthcli.load(model, device="cpu", precision="float32").predict(**images, intrinsics=frame.camera)

    session = onnxruntime.InferenceSession("m.onnx")
    (values,) = session.run(["values"], images | {"intrinsics": frame.camera.matrix})
    assert session.get_modelmeta().custom_metadata_map["kind"] == spec.kind
    assert np.median(np.abs(values / expected.values - 1)) < 2e-3
    found = depthcli.load("m.onnx").predict(**images, intrinsics=frame.camera)
    assert found.familiarity == pytest.approx(expected.familiarity, abs=0.01)
    assert os.fsencode(Path(depthcli.__file__).parent) not in Path("m.onnx").read_bytes()
    assert spec.name != "dino" or Path("m.onnx").stat().st_size < 100e6, "no weight is stored twice"


def test_an_export_that_disagrees_is_not_kept(cli, tiny_run, monkeypatch):
    monkeypatch.setattr("depthcli.export.onnx_file.finish_values", lambda values, kind, widening: 1.1 * values)
    assert "differs from torch" in cli("export", tiny_run, "--out", "m.onnx", status=1).stderr
    assert not any(Path().iterdir())


def test_an_export_refuses_what_it_cannot_honour_and_notices_damage(cli, tiny_run):
    cli("export", tiny_run, "--out", "m.onnx")
    for settings, cause in [
        ({"encoder": "x"}, "built in"),
        ({"precision": "bfloat16"}, "as it was exported"),
        ({"device": "mps:9"}, "mps"),
    ]:
        with pytest.raises(depthcli.UsageError, match=cause):
            depthcli.load("m.onnx", **settings)
    data = bytearray(Path("m.onnx").read_bytes())
    data[30_000:31_000] = bytes(1000)
    Path("m.onnx").write_bytes(data)
    with pytest.raises(depthcli.DepthcliError, match="damaged"):
        depthcli.load("m.onnx")


def test_a_batch_in_int8_gives_each_images_own_map(cli, install):
    class Wide(depthcli.Network):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.layer = torch.nn.Linear(256, 256)

        def forward(self, views):
            return self.layer(views.image.mean(1)).sigmoid() * views.zoom[:, 0]

    install(spec := depthcli.ModelSpec("wide", "", Wide))
    write_model(Path("m.safetensors"), StoredModel(new_card(spec, Wide(), {}, (256, 32)), Wide().own_weights()))
    cli("export", "m.safetensors", "--out", "m.onnx", "--int8", "--batch")
    assert Path("m.onnx").stat().st_size < 256 * 256 * 1.5
    images, cameras = (
        [noise_image(seed=seed) for seed in range(3)],
        [depthcli.Camera.centred(f, (64, 48)) for f in (40, 60, 80)],
    )
    feed = {"image": np.array(images), "intrinsics": np.array([camera.matrix for camera in cameras])}
    for image, camera, values in zip(
        images, cameras, *onnxruntime.InferenceSession("m.onnx").run(["values"], feed), strict=True
    ):
        for model in ("m.safetensors", "m.onnx"):
            np.testing.assert_allclose(values, depthcli.load(model).predict(image, intrinsics=camera).values, rtol=0.02)
