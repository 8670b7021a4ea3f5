import pytest
import torch
from torch.nn.functional import interpolate, pad, pixel_shuffle, pixel_unshuffle

from depthcli import fused
from depthcli.ops.backend import is_native
from support import on_each_thread_count


def arithmetic(x, y):
    first, rest = x.split([1, 5], dim=1)
    signed = (1 - rest).abs().sqrt() * rest.sign() - (3 * first).floor() / 2
    return torch.maximum(signed, -first).clamp(-1, 2), torch.lerp(y, 2 / (1 + y * y), 0.25).minimum(first * 9).exp()


def reductions(x, y):
    return torch.cat([x.sum(1, keepdim=True), x[:, 1::2].amax(1, keepdim=True), y.mean(1, keepdim=True)], dim=1)


def neighbours(x, y):
    wider = pad(x * y[:, :1], (3, 1, 0, 2), "replicate")
    return wider[..., 2:, :-4] - 2 * wider[:, :, :-2, 4:] + wider[..., 1:-1, 3:-1]


def enlarging(x, y):
    twice = interpolate(x[:, :1], scale_factor=2.0, mode="bilinear") + pixel_shuffle(y, 2)
    return twice, interpolate(twice * 0.5, scale_factor=2.0), interpolate(x, scale_factor=4, mode="bilinear")


def shrinking(x, y):
    return pixel_unshuffle(y, 2), pixel_unshuffle(x, 2), x + 1


def lookups(x, y):
    channels, columns = (3 * y.abs()).clamp(0, 5).to(torch.int64), y.abs().clamp(0, 1).to(torch.int64)
    return x.gather(1, channels), x[:, 2:3].expand_as(y).gather(3, columns), y.gather(3, columns)


FUNCTIONS = arithmetic, reductions, neighbours, enlarging, shrinking, lookups
LAYOUTS = {
    "planes": lambda maps: maps,
    "channels last": lambda maps: maps.contiguous(memory_format=torch.channels_last),
    "every other column": lambda maps: maps.repeat_interleave(2, 3)[..., ::2],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_fused_function_gives_what_torch_does(instruction_set, function, layout):
    for batch, height, width in ((1, 2, 2), (3, 4, 34), (2, 6, 398)):
        maps = [LAYOUTS[layout](torch.randn(batch, channels, height, width)) for channels in (6, 4)]
        torch.testing.assert_close(fused(function)(*maps), function(*maps))


def test_maps_of_two_sizes_and_plain_numbers(instruction_set):
    def residual(small, large, gain):
        return gain * (large - interpolate(small, scale_factor=2.0))

    small, large = torch.randn(2, 1, 3, 5), torch.randn(2, 3, 6, 10)
    for gain in (2, -0.5):
        torch.testing.assert_close(fused(residual)(small, large, gain), residual(small, large, gain))


def test_the_bits_do_not_depend_on_the_threads():
    maps = torch.randn(3, 6, 20, 50), torch.randn(3, 4, 20, 50)
    first, *others = on_each_thread_count(lambda: fused(arithmetic)(*maps)[1])
    assert all(torch.equal(other, first) for other in others)


def test_gradients_and_other_dtypes_are_left_to_torch():
    x, y = torch.randn(1, 6, 2, 2, requires_grad=True), torch.randn(1, 4, 2, 2)
    assert fused(reductions)(x, y).requires_grad
    assert fused(reductions)(x.detach().double(), y.double()).dtype == torch.float64


def test_a_value_that_is_not_a_number_survives(instruction_set):
    unknown = torch.full((1, 1, 1, 3), torch.nan)
    assert fused(lambda x: x.clamp(0, 1).exp())(unknown).isnan().all()


@pytest.mark.skipif(not is_native("cpu"), reason="torch runs them all")
@pytest.mark.parametrize(
    ("function", "rule"),
    [
        (lambda x: x[..., 1:], "trims as much as it pads"),
        (lambda x: x[..., :2], "only trims edges"),
        (lambda x: x[:1], "whole batch"),
        (lambda x: pad(x, (1, 0))[..., 1:], "pads by replicating"),
        (lambda x: pad(x[..., 1:], (1, 0, 0, 0), "replicate"), "has not shifted"),
        (lambda x: x.sum(3, keepdim=True), "only the channels"),
        (lambda x: (x + 1).gather(3, x.to(torch.int64)), "an input's"),
        (lambda x: x[:, 1:].gather(1, x.to(torch.int64)), "all of its channels"),
        (lambda x: torch.cos(x), "cannot call cos"),
    ],
)
def test_what_would_differ_from_torch_is_refused(function, rule):
    with pytest.raises(NotImplementedError, match=rule):
        fused(function)(torch.zeros(2, 2, 4, 4))
