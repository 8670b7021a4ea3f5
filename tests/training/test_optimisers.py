import pytest
import torch

from depthcli.ops.wide_linear import FactoredGradient, WideLinear
from depthcli.training.optimisers import ADAM_STEP_SIZE, NEWTON_SCHULZ, Muon, clip_gradients


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.bfloat16, 0.06)])
@pytest.mark.parametrize("shape", [(32, 40), (32, 32, 3, 3), (200, 16)])
def test_muon_takes_each_singular_value_through_five_steps(shape, dtype, tolerance):
    torch.manual_seed(0)
    weight = torch.zeros(shape, requires_grad=True)
    weight.grad = torch.randn(shape)
    u, values, v = torch.linalg.svd(weight.grad.flatten(1) / weight.grad.norm(), full_matrices=False)
    for _ in range(5):
        values = sum(factor * values ** (2 * power + 1) for power, factor in enumerate(NEWTON_SCHULZ))
    expected = -ADAM_STEP_SIZE * max(len(u), v.shape[1]) ** 0.5 * (u * values) @ v
    Muon([{"params": [weight], "lr": 1}], 0, dtype).step()
    assert (weight.flatten(1) - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_muons_steps_stay_bounded_for_gradients_of_low_rank(dtype):
    torch.manual_seed(0)
    spectra = torch.rand(4000, 1, 1) ** torch.arange(16)
    gradients = (torch.linalg.qr(torch.randn(4000, 16, 16))[0] * spectra) @ torch.randn(4000, 16, 48)
    steps = Muon([{"params": [torch.zeros(1)]}], 0, dtype)._orthogonalise(gradients)
    assert torch.linalg.matrix_norm(steps.float(), 2).max() < 1.3


@pytest.mark.parametrize(("longest", "length"), [(1, 1), (1e4, 4000.5)])
def test_clipping_takes_the_true_length_of_a_large_gradient(longest, length):
    layer = torch.nn.Linear(4000, 4000)
    for weight in layer.parameters():
        weight.grad = torch.ones_like(weight)
    clip_gradients(layer, longest)
    assert sum(w.grad.double().square().sum() for w in layer.parameters()) ** 0.5 == pytest.approx(length, rel=1e-5)


@pytest.mark.parametrize("longest", [0.5, 1e6])
def test_a_factored_gradient_is_clipped_as_a_whole_one_is(longest):
    torch.manual_seed(0)
    layer, batches, found = WideLinear(48, 20), torch.randn(2, 5, 48), []
    for is_factored in (False, True):
        factored = [FactoredGradient(layer)] if is_factored else []
        layer.zero_grad()
        for batch in batches:
            layer(batch).square().sum().backward()
        clip_gradients(layer, longest, factored)
        found.append([weight.grad for weight in layer.parameters()])
    torch.testing.assert_close(*found)
