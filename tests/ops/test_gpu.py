"""What only a GPU can show. The other kernel tests run on it too, through their `device` fixture."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

import depthcli
from depthcli.inference.probe import probe_inputs
from depthcli.training.cuda_graphs import StepGraphs
from support import TINY_DATA, TINY_DATA_FLAGS, TINY_FLAGS, noise_image, tiny_dinov2, tiny_resnet

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]


def step(pred, *rest):
    total = depthcli.depth_normal_loss(pred, *rest).total
    return total.detach(), torch.autograd.grad(total, pred)[0]


def test_runs_on_the_current_stream_without_a_sync(case):
    pred, *rest = case((4, 120, 160), "cuda")
    expected = step(pred * 2, *rest)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)  # a kernel on another stream would read the product before it exists
        torch.cuda.set_sync_debug_mode("error")
        try:
            found = step(pred * 2, *rest)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    torch.cuda.synchronize()
    assert_close(found, expected, rtol=0, atol=0)


def test_graph_capture_and_replay(case):
    inputs, fresh = case((2, 60, 80), "cuda"), case((2, 60, 80), "cuda", seed=1, valid=0.5)
    expected = step(*fresh)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = step(*inputs)
    for old, new in zip(inputs, fresh, strict=True):
        old.detach().copy_(new.detach())
    graph.replay()
    assert_close(captured, expected, rtol=0, atol=0)


def test_normals_past_two_to_the_31_elements():
    if torch.cuda.mem_get_info()[0] < 8 * 2**30:
        pytest.skip("needs 8 GB on the GPU")
    depth = torch.ones(700, 1024, 1024, dtype=torch.float16, device="cuda")
    depth[-1] += torch.rand(1024, 1024, device="cuda")
    intrinsics = torch.eye(3, device="cuda")
    normals = depthcli.normals_from_depth(depth, intrinsics)
    assert normals.numel() > 2**31
    assert torch.equal(normals[-1:], depthcli.normals_from_depth(depth[-1:], intrinsics))


def test_a_model_trained_and_resumed_on_the_gpu_runs_on_the_cpu(cli):
    cli("train", "simple", *TINY_FLAGS, "--steps", 10, "--device", "cuda", "--out", "run")
    cli("train", "--resume", "--out", "run", "--steps", 20, "--device", "cuda")
    assert json.loads(cli("eval", "run", *TINY_DATA_FLAGS, "--device", "cuda", "--json").stdout)["count"] == 2
    maps = [depthcli.load("run", device=d, precision="float32").predict(noise_image()).values for d in ("cuda", "cpu")]
    np.testing.assert_allclose(*maps, rtol=1e-2)


@pytest.mark.parametrize("name", ["dino", "eigen", "simple", "stereo", "late-fusion"])
def test_every_model_trains_there_and_agrees_with_the_cpu(name):
    if encoder := {"dino": tiny_dinov2, "late-fusion": tiny_resnet}.get(name):
        pytest.importorskip("transformers")
    settings = {"steps": 3, "batch_size": 2, "model_options": {"encoder": encoder()} if encoder else {}}
    run = depthcli.train(name, data="synthetic", data_options=TINY_DATA, device="cuda", **settings)
    there, here = (depthcli.load(run.folder, device=device, precision="float32") for device in ("cuda", "cpu"))
    inputs = probe_inputs((60, 30), here.card.reads)
    expected, batch = here.predict(**inputs).values, there.predict_many(*([one] * 6 for one in inputs.values()))
    assert max(np.median(np.abs(found.values - expected)) for found in batch) < 1e-2 * expected.mean()


@pytest.mark.parametrize("name", ["dino", "eigen", "simple", "stereo"])
def test_replayed_steps_learn_what_plain_ones_do(name, monkeypatch):
    if name == "dino":
        pytest.importorskip("transformers")
    options = {"encoder": tiny_dinov2(), "adapted_layers": 1, "tune": True} if name == "dino" else {}
    settings = {"data": "synthetic", "data_options": TINY_DATA, "batch_size": 2, "model_options": options}
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))

    def weights(**changes):
        run = depthcli.train(name, device="cuda", precision="float32", **{"steps": 6} | settings | changes)
        found = load_file(run.folder / "model.safetensors")
        return torch.cat([values.flatten().float() for key, values in sorted(found.items()) if key.endswith("weight")])

    replayed = weights()
    assert len(replays) >= 4
    monkeypatch.setattr(StepGraphs, "run", lambda self, step, batch, mode: step(batch))
    plain, start = weights(), weights(lr=0)
    assert (replayed - plain).norm() < 0.3 * (plain - start).norm()
