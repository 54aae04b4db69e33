"""Muon, against the singular value decomposition and against torch's."""

import copy

import torch

from rs_engine.optimisation import TrainSettings, make_optimiser
from rs_engine.optimisers.muon import orthogonalise


def test_singular_values_go_to_about_one_and_directions_stay():
    torch.manual_seed(0)
    matrix = torch.randn(60, 20) * torch.logspace(0, -1.5, 20)
    u, _, v = torch.linalg.svd(matrix, full_matrices=False)
    torch.testing.assert_close(
        u.T @ orthogonalise(matrix[None])[0] @ v.T, torch.eye(20), atol=0.33, rtol=0
    )


def test_matrices_follow_torchs_muon_and_the_rest_its_adamw():
    torch.manual_seed(0)
    ours = torch.nn.Conv2d(32, 48, 3).to(memory_format=torch.channels_last)
    start = copy.deepcopy(ours.weight.detach())
    matrix, bias = (torch.nn.Parameter(x.detach().clone()) for x in (start.flatten(1), ours.bias))
    settings = TrainSettings(steps=1, optimiser="muon", learning_rate=0.01, weight_decay=1)
    optimisers = [
        make_optimiser(ours, settings),
        torch.optim.Muon([matrix], 0.01, 1, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW([bias], 0.01, (0.9, 0.99), weight_decay=0),
    ]
    for _ in range(3):
        ours.weight.grad, ours.bias.grad = torch.randn_like(start), torch.randn(48)
        matrix.grad, bias.grad = ours.weight.grad.flatten(1).clone(), ours.bias.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    torch.testing.assert_close(ours.bias, bias)
    # torch's works in bfloat16.
    error = (ours.weight.flatten(1) - matrix).norm() / (matrix - start.flatten(1)).norm()
    assert error < 0.03


def test_matrices_that_share_a_stack_move_as_each_would_alone():
    torch.manual_seed(0)
    shapes = (32, 64), (64, 32), (32, 64), (32, 40), (48, 48)
    layers = torch.nn.ModuleList(torch.nn.Linear(*shape, bias=False) for shape in shapes)
    alone, settings = copy.deepcopy(layers), TrainSettings(steps=1, optimiser="muon")
    optimisers = [make_optimiser(model, settings) for model in (layers, *alone)]
    for _ in range(2):
        for stacked, single in zip(layers.parameters(), alone.parameters(), strict=True):
            stacked.grad = torch.randn_like(stacked)
            single.grad = stacked.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    torch.testing.assert_close(layers.state_dict(), alone.state_dict())
