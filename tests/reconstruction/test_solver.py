import numpy as np
import pytest
import torch
from torch.testing import assert_close

from depthcli.geometry.motion import as_pose
from depthcli.reconstruction.normal_equations import NormalEquations
from depthcli.reconstruction.residuals import FIRST_NODE, NODES, SHARED, Points, linearise


def test_the_jacobian_predicts_a_small_steps_effect():
    torch.manual_seed(0)
    motion, (x, y, nearness) = as_pose([0.02, -0.05, 0.01], [0.2, 0.05, -0.1]), torch.rand(3, 40) - 0.5
    nearness = nearness + 1
    moved = torch.tensor(motion[:3]).float() @ torch.stack([x, y, torch.ones(40), nearness])
    exact = [
        torch.stack(pair)[None]
        for pair in zip((x, y, nearness.log()), (*moved[:2] / moved[2], (nearness / moved[2]).log()), strict=True)
    ]
    points = Points(*exact, *torch.rand(4, 1, 2, 40), torch.full((1, 2, 40), 100.0))

    def at(step):
        pose = torch.tensor(as_pose(step[:3].numpy(), step[3:6].numpy()) @ motion).float()[None]
        return linearise(points, pose, step[FIRST_NODE:].view(1, 2, NODES), step[6:FIRST_NODE].tolist())

    jacobian = at(torch.zeros(FIRST_NODE + 2 * NODES)).jacobian()[0]
    for column, step in zip(jacobian, 5e-4 * torch.eye(len(jacobian)), strict=True):
        assert_close((at(-step).residuals - at(step).residuals)[0] / 1e-3, column, rtol=0.02, atol=0.1)


@pytest.mark.parametrize("is_shuffled", [False, True])
@pytest.mark.parametrize("count", [30, 1500])
def test_a_chain_with_loops_is_solved_as_a_dense_system_would_be(count, is_shuffled):
    random, width = np.random.default_rng(0), 2
    equations, size = NormalEquations(count, width, SHARED), count * width + SHARED
    names = random.permutation(count) if is_shuffled else np.arange(count)
    dense, right = np.zeros((size, size)), np.zeros(size)
    for pair in names[[*((n, n + 1) for n in range(count - 1)), (count - 1, 0), (3, 20), (5, 4)]].tolist():
        rows, errors = random.normal(size=(20, 2 * width + SHARED)), random.normal(size=20)
        rows[:, width:-SHARED] = 0.01 * rows[:, width:-SHARED] - rows[:, :width]  # a pair tells only their difference
        equations.add(pair, rows.T @ rows, rows.T @ errors)
        at = np.r_[*(np.arange(width) + width * frame for frame in pair), size - SHARED : size]
        dense[np.ix_(at, at)] += rows.T @ rows
        right[at] += rows.T @ errors
    np.testing.assert_allclose(np.append(*equations.solve()), np.linalg.solve(dense, right), atol=1e-3)
