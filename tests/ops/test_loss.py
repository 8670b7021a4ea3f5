import random

import pytest
import torch
from torch.testing import assert_close

from depthcli import depth_normal_loss, normals_from_depth
from depthcli.kernel_bench.timing import peak_bytes
from oracles import loss_terms
from support import on_each_thread_count

DTYPES = [torch.float32, torch.float64, torch.bfloat16, torch.float16]
FORMS = ["oriented", "absolute"]


def value_and_gradient(pred, *rest, **settings):
    loss = depth_normal_loss(pred, *rest, **settings)
    return loss.total.detach(), torch.autograd.grad(loss.total, pred)[0]


def assert_matches_definition(inputs, form="oriented"):
    exact = [tensor.detach().double() for tensor in inputs]
    exact[0].requires_grad_()
    depth, normal = loss_terms(*exact, form)
    (expected,) = torch.autograd.grad(depth + 0.3 * normal, exact[0])

    loss = depth_normal_loss(*inputs, normal_weight=0.3, form=form)
    (gradient,) = torch.autograd.grad(loss.total, inputs[0])
    tolerance = 1e-10 if gradient.dtype == torch.float64 else 2e-5
    assert_close(
        torch.stack(loss[:3]).double(), torch.stack([depth + 0.3 * normal, depth, normal]), rtol=tolerance, atol=0
    )
    assert gradient.dtype == inputs[0].dtype
    limits = torch.finfo(gradient.dtype)
    floor = tolerance * expected.abs().max().item() + limits.smallest_normal * limits.eps
    assert_close(gradient.double(), expected, rtol=limits.eps, atol=floor)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_matches_the_float64_definition(device, case, dtype, form):
    assert_matches_definition(case((3, 37, 83), device, dtype), form)


@pytest.mark.parametrize(
    "shape",
    [(1, 1, 1), (2, 1, 40), (2, 40, 1), (1, 2, 2), (5, 3, 3), (1, 16, 64), (2, 17, 65), (1, 301, 257), (300, 2, 3)],
)
def test_shapes_at_the_ends_of_vectors_tiles_and_bands(device, case, shape):
    assert_matches_definition(case(shape, device))


@pytest.mark.parametrize("dtype", DTYPES)
def test_rows_of_whole_vectors_at_any_address(device, case, dtype):
    inputs = case((2, 35, 132), device, dtype)
    assert_matches_definition(inputs)
    shifted = [torch.cat([one.new_zeros(1), one.detach().flatten()])[1:].view_as(one) for one in inputs]
    assert_matches_definition([shifted[0].requires_grad_(), *shifted[1:]])


def test_random_shapes_and_masks(device, case):
    draw = random.Random(0)
    for seed in range(40):
        shape = draw.randint(1, 4), draw.randint(1, 40), draw.randint(1, 140)
        inputs = case(shape, device, draw.choice(DTYPES), seed, valid=draw.choice([0.05, 0.5, 1]))
        assert_matches_definition(inputs, draw.choice(FORMS))


def test_values_worked_by_hand(device):
    pred, target = torch.full((1, 2, 2), 2.0), torch.tensor([[[3.0, 0], [1.5, 2]]])
    normals = torch.tensor([0.6, 0, -0.8]).view(1, 3, 1, 1).expand(1, 3, 2, 2)
    loss = depth_normal_loss(*(tensor.to(device) for tensor in (pred, target, normals, torch.eye(3))))
    assert [float(value) for value in loss[:3]] == pytest.approx([0.52, 0.5, 0.2], abs=1e-6)
    assert loss.counts.tolist() == [3, 1]


def test_only_the_oriented_form_punishes_the_opposite_slope(device):
    intrinsics = torch.tensor([[100.0, 0, 0], [0, 100, 0], [0, 0, 1]], device=device)
    up, down = (torch.tensor([[[2, 2 + step], [2, 2 + step]]], device=device) for step in (0.5, -0.5))
    inputs = down, up, normals_from_depth(up, intrinsics), intrinsics
    assert depth_normal_loss(*inputs, form="absolute").normal < 0.01
    assert depth_normal_loss(*inputs, form="oriented").normal > 1.99


@pytest.mark.parametrize("form", FORMS)
def test_gradcheck_of_each_output(device, case, form):
    pred, *rest = case((2, 4, 5), device, torch.float64)
    assert torch.autograd.gradcheck(lambda pred: depth_normal_loss(pred, *rest, form=form)[:3], pred)


def test_either_sign_of_the_true_normals_works(device, case):
    pred, target, normals, intrinsics = case((2, 9, 21), device)
    assert_close(
        value_and_gradient(pred, target, -normals, intrinsics), value_and_gradient(pred, target, normals, intrinsics)
    )


def test_layouts_do_not_matter(device, case):
    pred, target, normals, intrinsics = case((2, 9, 21), device)
    value, gradient = value_and_gradient(pred, target, normals, intrinsics[:1].repeat(2, 1, 1))
    strided = pred.detach().mT.contiguous().mT[:, None].requires_grad_()
    spread = target.repeat_interleave(2, dim=2)[:, None, :, ::2]
    found = value_and_gradient(
        strided, spread, normals.contiguous(memory_format=torch.channels_last), intrinsics[0].mT.contiguous().mT
    )
    assert_close(found, (value, gradient[:, None]))


def test_two_cameras_in_a_batch_equal_two_calls(device, case):
    inputs = case((2, 9, 21), device)
    both = depth_normal_loss(*inputs)
    singles = [depth_normal_loss(*(tensor[i : i + 1] for tensor in inputs)) for i in range(2)]
    assert_close(both.normal * both.counts[1], sum(single.normal * single.counts[1] for single in singles))


@pytest.mark.parametrize("shape", [(2, 5, 7), (0, 5, 7), (2, 0, 7), (2, 5, 0)])
def test_nothing_known_gives_zero_loss_and_gradient(device, case, shape):
    value, gradient = value_and_gradient(*case(shape, device, valid=0))
    assert value == 0 and not gradient.any()


def test_an_empty_map_in_a_batch_changes_nothing(device, case):
    inputs = case((2, 9, 21), device)
    inputs[1][1] = 0
    value, gradient = value_and_gradient(*inputs)
    alone = value_and_gradient(*(tensor[:1] for tensor in inputs))
    assert_close((value, gradient[:1]), alone)
    assert not gradient[1].any()


@pytest.mark.parametrize("dtype", DTYPES)
def test_degenerate_predictions_stay_finite(device, case, dtype):
    _, target, normals, intrinsics = case((2, 9, 21), device, dtype)
    values = torch.tensor([0, 1e-12, -1, 1e-7, 1e-4, 1, 6e4], device=device)
    mixed = values[torch.randint(len(values), target.shape, generator=torch.Generator().manual_seed(0))]
    for pred in (*(torch.full_like(target, value) for value in values.tolist()), target.nan_to_num(0, 0), mixed):
        value, gradient = value_and_gradient(pred.to(dtype).requires_grad_(), target, normals, intrinsics)
        assert value.isfinite() and gradient.isfinite().all()


def test_what_unknown_pixels_hold_changes_nothing(device, case):
    pred, target, normals, intrinsics = case((2, 19, 33), device, valid=0.95)
    clean = target.nan_to_num(0, 0).clamp(min=0), normals.nan_to_num(0, 0)
    assert_close(
        value_and_gradient(pred, target, normals, intrinsics),
        value_and_gradient(pred, *clean, intrinsics),
        rtol=0,
        atol=0,
    )


def test_a_nan_prediction_is_not_hidden(device, case):
    pred, *rest = case((1, 5, 7), device, valid=1)
    assert depth_normal_loss(
        pred.detach().index_fill(2, torch.tensor(3, device=device), torch.nan), *rest
    ).total.isnan()


def test_the_same_bits_on_every_run_and_thread_count(native_device, case):
    inputs = case((3, 100, 333), native_device)
    first, *others = on_each_thread_count(lambda: value_and_gradient(*inputs))
    for other in others:
        assert_close(other, first, rtol=0, atol=0)


def test_backward_twice_with_a_kept_graph(device, case):
    pred, *rest = case((1, 9, 21), device)
    total = depth_normal_loss(pred, *rest).total
    first = torch.autograd.grad(total, pred, retain_graph=True)[0].clone()
    assert_close(torch.autograd.grad(2 * total, pred)[0], 2 * first)


def test_memory_with_and_without_gradients(native_device, case):
    inputs = case((4, 120, 160), native_device)
    pixels = inputs[0].numel()
    assert peak_bytes(lambda: value_and_gradient(*inputs), native_device) < 4.3 * pixels
    with torch.no_grad():
        assert peak_bytes(lambda: depth_normal_loss(*inputs), native_device) < 0.3 * pixels


@pytest.mark.parametrize(
    ("position", "change", "message"),
    [
        (0, lambda t: t[0], r"pred must have shape \(B, H, W\)"),
        (0, lambda t: t.detach().long(), "pred must be a floating-point tensor"),
        (1, lambda t: t[:, 1:], r"target must have shape \(2, 4, 5\)"),
        (1, lambda t: t.requires_grad_(), "no gradient with respect to target"),
        (2, lambda t: t.permute(0, 2, 3, 1), r"normals must have shape \(2, 3, 4, 5\)"),
        (2, lambda t: t.to("meta"), "normals is on meta, but the depth is on cpu"),
        (3, lambda t: t[:1], r"intrinsics must have shape \(2, 3, 3\) or \(3, 3\)"),
        (3, lambda t: t.numpy(), "intrinsics must be a tensor"),
    ],
)
def test_wrong_arguments_are_named(case, position, change, message):
    inputs = list(case((2, 4, 5), "cpu"))
    inputs[position] = change(inputs[position])
    with pytest.raises((ValueError, TypeError), match=message):
        depth_normal_loss(*inputs)
