"""How each optimiser treats the μ and ρ of a Bayesian layer."""

import pytest
import torch

from rs_engine.optimisation import TrainSettings, make_optimiser


@pytest.mark.parametrize("name", ["sgd", "adamw", "muon"])
def test_means_are_not_decayed_and_rho_moves_at_its_own_rate(name):
    model = torch.nn.ParameterDict(
        {key: torch.ones(32, 32) for key in ("weight", "mu_weight", "rho_weight")}
    )
    settings = TrainSettings(steps=1, optimiser=name, weight_decay=1, sigma_rate=0.01)
    optimiser = make_optimiser(model, settings)
    for _ in range(100):
        for key, parameter in model.items():
            parameter.grad = torch.full_like(parameter, -1e-8 * (key == "rho_weight"))
        optimiser.step()
    assert model["weight"].max() < 0.95
    assert (model["mu_weight"] == 1).all()
    assert model["rho_weight"].detach().numpy() == pytest.approx(2, abs=0.1)
