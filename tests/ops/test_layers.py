import pytest
import torch
from torch import nn

from depthcli import WideLinear, convolve, correlate
from support import on_each_thread_count

LAYERS = {
    "3×3": (lambda: nn.Conv2d(32, 48, 3, padding=1), (2, 32, 9, 103)),
    "3×3 on one pixel": (lambda: nn.Conv2d(16, 16, 3, padding=1, bias=False), (1, 16, 1, 1)),
    "3×3 on odd channels": (lambda: nn.Conv2d(5, 7, 3, padding=1), (1, 5, 6, 7)),
    "3×3×3": (lambda: nn.Conv3d(8, 16, 3, padding=1), (2, 8, 6, 13, 10)),
    "3×3×3 on many levels": (lambda: nn.Conv3d(16, 32, 3, padding=1), (1, 16, 5, 5, 31)),
    "3×3×3 on one level": (lambda: nn.Conv3d(16, 16, 3, padding=1), (1, 16, 4, 9, 1)),
    "3×3 on wide maps": (lambda: nn.Conv2d(144, 128, 3, padding=1), (2, 144, 25, 30)),
    "3×3 on many small maps": (lambda: nn.Conv2d(16, 16, 3, padding=1), (7, 16, 2, 3)),
    "3×3, not padded": (lambda: nn.Conv2d(12, 16, 3), (1, 12, 3, 9)),
    "5×5": (lambda: nn.Conv2d(32, 48, 5, padding=2), (2, 32, 9, 61)),
    "5×5 on one pixel": (lambda: nn.Conv2d(16, 16, 5, padding=2), (1, 16, 1, 1)),
    "5×5, replicated": (lambda: nn.Conv2d(16, 16, 5, padding=2, padding_mode="replicate"), (2, 16, 7, 10)),
    "9×9, strided": (lambda: nn.Conv2d(3, 32, 9, 2, 1), (2, 3, 20, 31)),
    "11×11, strided": (lambda: nn.Conv2d(3, 16, 11, 4, 2, bias=False), (2, 3, 25, 38)),
    "1×1": (lambda: nn.Conv2d(59, 14, 1), (2, 59, 5, 17)),
    "4×4, strided": (lambda: nn.Conv2d(6, 32, 4, 2, 1), (2, 6, 11, 30)),
    "uneven": (lambda: nn.Conv2d(3, 16, (1, 5), (2, 3), (0, 2)), (1, 3, 7, 20)),
    "2×2×2, strided": (lambda: nn.Conv3d(16, 32, 2, 2), (1, 16, 4, 6, 8)),
    "transposed": (lambda: nn.ConvTranspose2d(48, 32, 2, 2), (2, 48, 3, 7)),
    "transposed to few channels": (lambda: nn.ConvTranspose2d(8, 3, 4, 4), (1, 8, 3, 7)),
    "transposed volume": (lambda: nn.ConvTranspose3d(32, 16, 2, 2, bias=False), (1, 32, 3, 5, 2)),
    "overlapping transposed": (lambda: nn.ConvTranspose2d(4, 4, 4, 2, 1), (1, 4, 3, 3)),
    "grouped": (lambda: nn.Conv2d(16, 16, 3, padding=1, groups=2), (1, 16, 5, 5)),
    "padded by name": (lambda: nn.Conv2d(16, 16, 3, padding="same"), (1, 16, 5, 5)),
}


def tolerance(name):
    """Ten points magnify rounding more than eight do."""
    return 2e-4 if name.startswith(("5×5", "9×9")) else 5e-5


@pytest.mark.parametrize("name", LAYERS)
def test_a_convolution_matches_torchs(instruction_set, name):
    make, shape = LAYERS[name]
    layer, x = make().requires_grad_(False), torch.randn(shape)
    expected = layer(x)
    skip = torch.randn_like(expected)
    torch.testing.assert_close(convolve(layer, x), expected, atol=tolerance(name), rtol=0)
    found = convolve(layer, x.movedim(1, -1).contiguous().movedim(-1, 1), skip, relu=True)
    torch.testing.assert_close(found, (expected + skip).relu(), atol=tolerance(name), rtol=0)
    spare = skip.movedim(1, -1).clone(memory_format=torch.contiguous_format).movedim(-1, 1)
    torch.testing.assert_close(convolve(layer, x, spare, relu=True, inplace=True), found)


@pytest.mark.parametrize("name", ["3×3", "3×3×3 on many levels", "1×1", "transposed"])
def test_the_bits_do_not_depend_on_which_thread_does_what(name):
    make, (_, *shape) = LAYERS[name]
    layer, x = make().requires_grad_(False), torch.randn(9, *shape)
    first, *others = on_each_thread_count(lambda: convolve(layer, x))
    assert all(torch.equal(other, first) for other in others)


@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize("name", [name for name in LAYERS if name.startswith(("3×3", "5×5", "9×9", "11×11"))])
def test_a_convolutions_gradients_match_torchs(instruction_set, name, relu):
    make, shape = LAYERS[name]
    layer, x = make(), torch.randn(shape, requires_grad=True)
    skip = torch.randn_like(layer(x), requires_grad=True)
    expected, found, upstream = layer(x) + skip, convolve(layer, x, skip, relu), torch.randn_like(skip)
    upstream *= expected.abs() > 1e-3  # nearer zero, rounding decides what the ReLU lets through
    leaves = [x, skip, *layer.parameters()]
    ours, theirs = (torch.autograd.grad(y, leaves, upstream) for y in (found, expected.relu() if relu else expected))
    for gradient, reference in zip(ours, theirs, strict=True):
        torch.testing.assert_close(gradient, reference, atol=tolerance(name) * reference.abs().max(), rtol=0)


@pytest.mark.parametrize(("factor", "outputs"), [(1, 14), (2, 32), (3, 9)])
def test_a_last_layer_shuffles_its_pixels(instruction_set, factor, outputs):
    layer, x = nn.Conv2d(16, outputs, 1).requires_grad_(False), torch.randn(2, 16, 5, 19)
    for skip in (None, torch.ones(())):
        expected = nn.functional.pixel_shuffle(layer(x) + (skip or 0), factor).relu()
        torch.testing.assert_close(convolve(layer, x, skip, relu=True, shuffle=factor), expected)


@pytest.mark.parametrize(("batch", "inputs", "outputs"), [(1, 16, 1), (5, 2128, 53), (19, 48, 1100), (3, 10, 7)])
def test_a_wide_linear_layer_and_its_gradients_match_torchs(instruction_set, batch, inputs, outputs):
    layer, x = WideLinear(inputs, outputs), torch.randn(batch, inputs, requires_grad=True)
    upstream, leaves = torch.randn(batch, outputs), [x, *layer.parameters()]
    with torch.autocast("cpu", torch.bfloat16):
        found = layer(x)
    expected = nn.functional.linear(x, layer.weight, layer.bias)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y, leaves, upstream) for y in (found, expected)))


def test_changed_weights_are_used_and_trainable_ones_get_gradients():
    layer, x = nn.Conv2d(16, 16, 3, padding=1), torch.randn(1, 16, 8, 8)
    convolve(layer, x).sum().backward()
    assert layer.weight.grad.any()
    layer.weight.requires_grad_(False)
    assert convolve(layer, x).requires_grad
    convolve(layer.requires_grad_(False), x)
    for weights in layer.parameters():
        weights.neg_()
        torch.testing.assert_close(convolve(layer, x), layer(x), atol=5e-5, rtol=0)


def test_a_value_that_is_not_a_number_survives_the_relu(instruction_set):
    for layer in (nn.Conv2d(16, 16, 3, padding=1), nn.Conv2d(16, 3, 1)):
        assert convolve(layer.requires_grad_(False), torch.full((1, 16, 4, 4), torch.nan), relu=True).isnan().all()


@pytest.mark.parametrize(("width", "count", "below", "groups"), [(37, 32, 4, 1), (5, 12, 1, 8), (64, 75, 0, 2)])
def test_correlation_is_the_cosine_with_each_shifted_column(instruction_set, width, count, below, groups):
    features = torch.randn(4, 16, 3, width)
    unit = features.unflatten(1, (groups, -1))
    left, right = (unit / (unit.square().sum(2, keepdim=True) + 0.1).sqrt()).chunk(2)
    right = nn.functional.pad(right, (count - 1 - below, below))
    expected = torch.stack([(left * right[..., at : at + width]).sum(2) for at in range(count)], -1).transpose(1, 2)
    for given in (features, features.clone().requires_grad_()):
        torch.testing.assert_close(correlate(given, count, below, groups), expected)
