import copy

import numpy as np
import pytest
import torch
from torch.nn.functional import gelu, layer_norm, linear, scaled_dot_product_attention

import depthcli
from depthcli import Int8Linear, Int8LowRank, int8_attention
from depthcli.ops.int8 import int8_kernel
from depthcli.plugin.models import load_model
from depthcli.plugin.precision import choose_compute
from depthcli_mono.dino.vit import VisionTransformer
from support import on_each_thread_count, room

pytestmark = pytest.mark.skipif(not int8_kernel(), reason="no int8 kernel for this processor")


def error(found, expected):
    return float((found - expected).norm() / expected.norm())


@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(1, 64, 64), (7, 128, 192), (101, 384, 64)])
def test_a_linear_layer_is_within_two_percent(rows, inputs, outputs):
    torch.manual_seed(0)
    x, weight, bias = torch.randn(2, rows, inputs) + 0.5, torch.randn(outputs, inputs) / 8, torch.randn(outputs)
    x[0] *= 1000  # each row has a range of its own
    layer = Int8Linear(weight, bias)
    for row in (0, 1):
        assert error(layer(x)[row], linear(x, weight, bias)[row]) < 0.02
        assert error(layer(x, gelu=True)[row], gelu(linear(x, weight, bias))[row]) < 0.02


@pytest.mark.parametrize("activation", [gelu, None])
def test_the_norm_before_a_layer_and_the_residual_after_it_are_fused(activation):
    torch.manual_seed(0)
    x, stream, norm = 0.03 * torch.randn(2, 53, 128) + 5, torch.randn(2, 53, 64), torch.randn(2, 128)
    layer, scale = Int8Linear(torch.randn(64, 128) / 8, torch.randn(64)), torch.randn(64)
    found = layer(x, bool(activation), norm=(norm, 1e-3), residual=(stream, scale))
    assert error(found, stream + scale * layer(layer_norm(x, (128,), *norm, 1e-3), bool(activation))) < 0.002


def test_a_large_input_that_is_declared_does_not_drown_the_others():
    torch.manual_seed(0)
    sizes, weight, bias = torch.ones(128).index_fill(0, torch.tensor(5), 50), torch.randn(64, 128), torch.zeros(64)
    x = torch.randn(50, 128) * sizes
    told, untold = (error(Int8Linear(weight, bias, known)(x), linear(x, weight)) for known in (sizes, None))
    assert told < 0.6 * untold


def test_an_offset_that_is_declared_costs_no_precision():
    torch.manual_seed(0)
    means, weight, bias = 20 * torch.randn(128), torch.randn(64, 128), torch.randn(64)
    x, layer = torch.randn(50, 128), Int8Linear(weight, bias, input_means=means)
    assert error(layer(x + means) - linear(means, weight, bias), linear(x, weight)) < 0.02


def test_the_shipped_calibration_brings_dinos_features_closer_to_float32(monkeypatch):
    image = depthcli.imagenet_scaled(torch.tensor(room((224, 168)).read_image()).permute(2, 0, 1)[None] / 255)

    @torch.no_grad()
    def features(precision):
        return depthcli.load("dino", device="cpu", precision=precision).runtime.network.encoder.begin(image)

    exact, calibrated = features("float32"), features("int8")
    monkeypatch.setattr(VisionTransformer, "calibrate", lambda *_: None)
    assert error(calibrated, exact) < 0.9 * error(features("int8"), exact)


def test_many_small_shares_of_attention_are_not_rounded_away():
    query, key, value = qkv = torch.zeros(3, 641, 64)
    query[:, 0], key[0, 0], key[321:, 0], value[1:321] = 8, 7, -20, 1  # 320 shares, each 0.1% of the first
    found = int8_attention(qkv.transpose(0, 1).flatten(1)[None], 1)
    assert found.mean() == pytest.approx(320 / (320 + np.exp(7)), rel=0.05)


def test_the_largest_products_do_not_saturate():
    x, weight = torch.ones(1, 128), torch.ones(64, 128) * torch.tensor([1, -1]).repeat(32)[:, None]
    x[0, 0] = 0
    assert error(Int8Linear(weight, torch.zeros(64))(x), linear(x, weight)) < 0.01


@pytest.mark.parametrize("size", [1e-24, 1, 1e24])
@pytest.mark.parametrize("kept", [1, 0.5, 0.2, 0.05])
def test_inputs_that_line_up_with_their_weights_do_not_overflow(kept, size):
    torch.manual_seed(0)
    signs = torch.where(torch.rand(256, 128) < torch.rand(256, 1), 1.0, -1.0)
    weight = signs * (torch.rand(256, 128) < kept) * torch.rand(256, 128) ** torch.rand(256, 1)
    x = torch.cat([weight, -weight])
    found, expected = Int8Linear(weight, torch.zeros(256))(x * size) / size, linear(x, weight)
    assert ((found - expected).abs() <= 0.03 * x.norm(dim=1, keepdim=True) * weight.norm(dim=1) + 1e-6).all()


@pytest.mark.parametrize("tokens", [1, 13, 64, 130])
def test_attention_is_close_and_the_same_on_any_number_of_threads(tokens):
    torch.manual_seed(0)
    qkv = torch.randn(2, tokens, 3 * 192) + 0.3
    expected = scaled_dot_product_attention(*qkv.unflatten(2, (3, 3, 64)).permute(2, 0, 3, 1, 4))
    first, *others = on_each_thread_count(lambda: int8_attention(qkv, 3))
    assert all(torch.equal(other, first) for other in others)
    assert error(first, expected.transpose(1, 2).flatten(2)) < 0.02


def test_a_linear_layer_is_the_same_on_any_number_of_threads():
    layer, x = Int8Linear(torch.randn(256, 128), torch.randn(256)), torch.randn(701, 128)
    first, *others = on_each_thread_count(lambda: layer(x))
    assert all(torch.equal(other, first) for other in others)


def test_wrong_shapes_are_refused():
    with pytest.raises(RuntimeError, match="multiples of 64"):
        Int8Linear(torch.ones(64, 48), torch.ones(64))
    with pytest.raises(RuntimeError, match="shape"):
        Int8Linear(torch.ones(64, 64), torch.ones(64))(torch.ones(2, 128))


def test_it_is_the_default_for_dino_and_close_to_float32():
    image = room((320, 240)).read_image()
    usual, int8, exact = (
        depthcli.load("dino", device="cpu", precision=p).predict(image) for p in (None, "int8", "float32")
    )
    assert np.array_equal(usual.values, int8.values)
    assert 0 < np.abs(int8.values / exact.values - 1).mean() < 0.02
    assert int8.familiarity == pytest.approx(exact.familiarity, abs=0.02)
    with pytest.raises(depthcli.UsageError, match="int8 is for"):
        depthcli.load("sgbm", precision="int8")


def test_lora_gets_nearly_the_gradients_of_float32():
    torch.manual_seed(0)
    weight, bias = torch.randn(128, 64) / 8, torch.randn(128)
    x, down, up = (torch.randn(shape).mul(0.2).requires_grad_() for shape in ((50, 64), (4, 64), (128, 4)))
    upstream = torch.randn(50, 128) * torch.logspace(-6, 0, 50)[:, None]  # rows of any size keep their precision
    found = Int8LowRank.apply(x, down, up, Int8Linear(weight, bias), Int8Linear(weight.T, torch.zeros(64)))
    expected = linear(x, weight + up @ down, bias)
    gradients = [torch.autograd.grad(y, (x, down, up), upstream) for y in (found, expected)]
    assert error(found.detach(), expected.detach()) < 0.02
    assert all(error(ours, exact) < 0.02 for ours, exact in zip(*gradients, strict=True))
    assert error(gradients[0][0][0], gradients[1][0][0]) < 0.02


def test_after_an_int8_step_dino_predicts_with_its_new_weights():
    network = load_model("dino", {"tune": True}).network
    image, intrinsics = torch.rand(1, 3, 56, 56), torch.tensor([[[50.0, 0, 28], [0, 50, 28], [0, 0, 1]]])

    @torch.no_grad()
    def predicted(network):
        return network.eval().run(depthcli.Views(image, intrinsics)).values

    exact = copy.deepcopy(network)
    assert choose_compute(network, "cpu", "int8").precision == "int8"
    before = predicted(network)
    network.train().run(depthcli.Views(image, intrinsics)).values.log().mean().backward()
    for weights in network.encoder.parameters():
        weights.data -= 2e-4 * weights.grad.sign()
    exact.load_state_dict(network.state_dict())
    assert predicted(network).mean() < 0.9 * before.mean()
    assert error(predicted(network), predicted(exact)) < 0.05
