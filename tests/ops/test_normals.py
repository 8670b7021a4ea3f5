import pytest
import torch
from torch.testing import assert_close

from depthcli import Camera, normals_from_depth
from oracles import crossed_normals
from support import plane

CAMERA = Camera(50, 55, -8, -5, 23, 17)


@pytest.mark.parametrize("normal", [(0, 0, 1), (0, 1, 0), (1, 0, 0)], ids=["front wall", "floor", "right wall"])
def test_documented_signs(device, normal):
    depth = torch.from_numpy(plane(CAMERA, normal, 2))[None].to(device)
    normals = normals_from_depth(depth, torch.from_numpy(CAMERA.matrix).to(device))[0].cpu()
    assert_close(normals[:, :-1, :-1], torch.tensor(normal).float().view(3, 1, 1).expand(3, 16, 22), atol=1e-4, rtol=0)
    assert not normals[:, -1].any() and not normals[:, :, -1].any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("shape", [(2, 19, 70), (1, 270, 131), (3, 2, 2)])
def test_values_and_gradients_match_the_definition(device, case, shape, dtype):
    depth, _, upstream, intrinsics = case(shape, device, dtype, valid=1)
    upstream = upstream.to(dtype)
    exact = depth.detach().double().requires_grad_()
    expected = torch.nn.functional.pad(crossed_normals(exact, intrinsics.double()).movedim(3, 1), (0, 1, 0, 1))
    found = normals_from_depth(depth, intrinsics)
    tolerance = max(torch.finfo(dtype).eps, 1e-10 if dtype == torch.float64 else 1e-5)
    assert_close(found.double(), expected, atol=tolerance, rtol=0)
    (gradient,), (true_gradient,) = (
        torch.autograd.grad(found, depth, upstream),
        torch.autograd.grad(expected, exact, upstream.double()),
    )
    assert_close(gradient.double(), true_gradient, atol=tolerance * true_gradient.abs().max().item(), rtol=0)


def test_gradcheck(device, case):
    depth, _, _, intrinsics = case((2, 3, 4), device, torch.float64)
    assert torch.autograd.gradcheck(lambda depth: normals_from_depth(depth, intrinsics), depth)


@pytest.mark.parametrize("unknown", [0, -1, torch.nan, torch.inf])
def test_a_hole_zeroes_the_three_normals_that_use_it(device, unknown):
    depth = torch.ones(1, 4, 4, device=device)
    depth[0, 1, 1] = unknown
    normals = normals_from_depth(depth.requires_grad_(), torch.eye(3, device=device))
    assert normals[0, 2].round().tolist() == [[1, 0, 1, 0], [0, 0, 1, 0], [1, 1, 1, 0], [0, 0, 0, 0]]
    assert torch.autograd.grad(normals.sum(), depth)[0].isfinite().all()


@pytest.mark.parametrize("shape", [(1, 1, 9), (1, 9, 1), (1, 1, 1)])
def test_a_single_row_or_column_has_no_normals(device, shape):
    normals = normals_from_depth(torch.ones(shape, device=device), torch.eye(3, device=device))
    assert normals.shape == (1, 3, *shape[1:]) and not normals.any()
