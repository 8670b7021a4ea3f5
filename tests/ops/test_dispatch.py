import json
import os
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

from depthcli import depth_normal_loss, normals_from_depth
from depthcli.ops import backend, registration

HALVES = [torch.bfloat16, torch.float16]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_opcheck(native_device, case, dtype):
    assert backend.is_native(native_device.type)
    pred, target, normals, intrinsics = case((2, 5, 7), native_device, dtype, valid=1)
    *_, counts, packed = registration.loss(pred.detach(), target, normals, intrinsics, 0.1, True, True)
    calls = [
        (registration.loss, (pred, target, normals, intrinsics, 0.1, True, True)),
        (registration.loss, (pred.detach(), target, normals, intrinsics[0], 0.1, False, False)),
        (registration.loss_backward, (target.new_ones(()), None, None, counts, packed, 0.1, pred.detach().clone())),
        (registration.normals, (pred, intrinsics)),
        (registration.normals_backward, (normals, pred.detach(), intrinsics)),
    ]
    for op, arguments in calls:
        assert set(torch.library.opcheck(op, arguments).values()) == {"SUCCESS"}


def test_compiles_as_one_graph(native_device, case):
    def objective(pred, target, normals, intrinsics):
        return (
            depth_normal_loss(pred * 1.1, target, normals, intrinsics).total
            + normals_from_depth(pred, intrinsics).mean()
        )

    compiled = torch.compile(objective, fullgraph=True)
    for shape in [(2, 5, 7), (3, 9, 20)]:
        inputs = case(shape, native_device)
        results = [(value := f(*inputs), torch.autograd.grad(value, inputs[0])) for f in (compiled, objective)]
        assert_close(*results)


def test_the_raw_ops_refuse_what_would_read_past_a_tensor(native_device, case):
    assert backend.is_native(native_device.type)
    pred, target, normals, intrinsics = case((2, 5, 7), native_device)
    with pytest.raises(RuntimeError, match="target has the wrong shape"):
        registration.loss(pred, target[:1], normals, intrinsics, 0.1, True, True)
    with pytest.raises(RuntimeError, match="normals has the wrong dtype"):
        registration.loss(pred, target, normals.half(), intrinsics, 0.1, True, True)


def test_second_derivatives_are_refused(native_device, case):
    inputs = case((1, 3, 3), native_device)
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(depth_normal_loss(*inputs).total, inputs[0], create_graph=True)


@pytest.mark.parametrize("dtype", HALVES)
def test_half_precision_is_read_and_rounded_as_torch_does(native_device, dtype):
    assert backend.is_native(native_device.type)
    every = torch.arange(2**15, dtype=torch.int16, device=native_device).view(dtype)
    every = every[every.isfinite() & (every > 1e-30) & (every < 1e30)].view(1, 1, -1)
    loss = depth_normal_loss(
        every, every.float(), every.new_zeros(1, 3, *every.shape[1:]), torch.eye(3, device=native_device)
    )
    assert loss.depth == 0 and loss.counts[0] == every.numel()

    # With the two sign bits clear and a weight of one, the backward pass only rounds.
    halfway = (every[..., 1:].float() + every[..., :-1].float()) / 2
    values = torch.cat([halfway, -halfway, halfway * (1 + 2**-18), halfway * (1 - 2**-18)], dim=2)
    values = (values.view(torch.int32) & ~3).view(torch.float32)
    counts = torch.ones(2, dtype=torch.int64, device=native_device)
    rounded = torch.empty_like(values, dtype=dtype)
    registration.loss_backward(None, None, values.new_ones(()), counts, values, 0.0, rounded)
    assert torch.equal(rounded, values.to(dtype))


def test_without_the_library_the_fallback_runs_with_one_notice():
    script = """
import pathlib, torch, depthcli
from depthcli.ops import backend
from depthcli.cli import main
backend.FOLDER = pathlib.Path.cwd()
(backend.FOLDER / "build.json").write_text('{"cpu": "no C++ compiler was found", "cuda": null}')
for _ in range(2):
    assert depthcli.normals_from_depth(torch.ones(1, 2, 2), torch.eye(3))[0, 2, 0, 0] == 1
main(["doctor", "--json"])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    report = json.loads(done.stdout)
    assert done.stderr.count("plain-torch") == 1
    assert (report["backend"], report["why"]) == ("torch", "at install, no C++ compiler was found")
    assert "install a C++17 compiler" in report["remedy"]


@pytest.mark.skipif(not os.environ.get("DEPTHCLI_REQUIRE_NATIVE"), reason="only CI insists on a compiler and nvcc")
def test_both_libraries_were_built(cli):
    report = json.loads(cli("doctor", "--json").stdout)
    assert report["backend"] == "native" and report["cuda"]["compiled"]
    assert {"portable", "emulated-cuda"} <= set(backend.cpu_kernels())


def test_the_loss_works_where_torch_lacks_its_private_functions():
    script = """
import torch
del torch._C._autograd._get_current_graph_task_keep_graph
import depthcli
pred = torch.full((1, 2, 2), 2.0, requires_grad=True)
depthcli.depth_normal_loss(pred, torch.ones(1, 2, 2), torch.zeros(1, 3, 2, 2), torch.eye(3)).total.backward()
assert pred.grad.tolist() == [[[0.25, 0.25], [0.25, 0.25]]]
"""
    subprocess.run([sys.executable, "-c", script], check=True)
