import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.distributions import Normal
from torch.distributions import kl_divergence as reference_kl
from torch.testing import assert_close

from rs_bayes import (
    BayesConv2d,
    BayesLinear,
    DrawBank,
    bayes_layers,
    kl_divergence,
    kl_weight,
    posterior_mean,
    sampling,
    split_uncertainty,
    to_bayesian,
)


@pytest.fixture
def model():
    torch.manual_seed(0)
    conv = BayesConv2d(4, 6, 3, groups=2, bias=False, prior_scale=2, sigma_start=0.3)
    model = nn.Sequential(conv, nn.Flatten(), BayesLinear(6, 3, sigma_start=0.3))
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) / 3
    return model


X = torch.linspace(-1, 1, 72).view(2, 4, 3, 3)


def test_kl_and_its_gradient_equal_torch_distributions(model):
    conv, _, linear = model
    parts = [
        (conv.mu_kernel, conv.rho_kernel, 2 / 18**0.5),
        (linear.mu_weight, linear.rho_weight, 1 / 6**0.5),
        (linear.mu_bias, linear.rho_bias, 1 / 6**0.5),
    ]
    wanted = sum(
        reference_kl(Normal(mu, rho.exp().log1p()), Normal(0, prior)).sum()
        for mu, rho, prior in parts
    )
    with torch.autocast("cpu", torch.bfloat16):
        ours = kl_divergence(model)
    assert_close(ours, wanted)
    assert_close(*(torch.autograd.grad(kl, list(model.parameters())) for kl in (ours, wanted)))
    assert kl_divergence(nn.Linear(2, 2)) == 0


def test_beta_reaches_one_after_a_quarter_of_training():
    assert [kl_weight(p) for p in (0, 0.125, 0.25, 1)] == [0, 0.5, 1, 1]
    assert kl_weight(0, warmup=0) == 1


def test_five_calls_before_backward_give_the_right_rho_gradient():
    torch.manual_seed(0)
    layer, inputs = BayesLinear(4, 3, bias=False), torch.randn(5, 2, 4)
    torch.manual_seed(1)
    sum(layer(x).sum() for x in inputs).backward()
    torch.manual_seed(1)
    # d/dρ of x·(μ + softplus(ρ)·ε) is x·ε·sigmoid(ρ), with each call's own ε.
    wanted = sum(x.sum(0) * torch.randn(3, 4) for x in inputs) * layer.rho_weight.sigmoid()
    assert_close(layer.rho_weight.grad, wanted)


def test_outputs_have_the_posteriors_mean_and_variance():
    torch.manual_seed(0)
    layer, x = BayesLinear(4, 3, sigma_start=0.5), torch.randn(4)
    with torch.no_grad():
        outputs = torch.stack([layer(x) for _ in range(4000)])
    assert_close(outputs.mean(0), F.linear(x, layer.mu_weight, layer.mu_bias), atol=0.04, rtol=0)
    assert_close(outputs.var(0), 0.25**2 * (x.square().sum() + 1).expand(3), atol=0, rtol=0.1)


def test_modes(model):
    assert not torch.equal(model(X), model(X))
    with posterior_mean(model):
        mean = model(X)
    state = torch.get_rng_state()
    with sampling(model, seed=3):
        drawn = model(X)
        with posterior_mean(model):
            assert torch.equal(model(X), mean)
        assert torch.equal(model(X), drawn)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(model.eval()(X), mean)
    for seed in (3, 4):
        with sampling(model, seed):
            assert torch.equal(model(X), drawn) == (seed == 3)
    drawn.sum().backward()
    assert all(parameter.grad.any() for parameter in model.parameters())


def test_an_error_inside_a_block_releases_the_draw(model):
    with pytest.raises(RuntimeError), sampling(model, 0):
        model(torch.zeros(1))
    assert [layer.held for layer in bayes_layers(model)] == [None, None]


def test_a_bank_repeats_its_draws_and_follows_the_weights(model):
    def outputs(bank):
        results = []
        for draw in bank:
            with draw:
                results.append(model(X))
        return torch.stack(results)

    bank = DrawBank(model, 4, seed=7)
    first = outputs(bank)
    assert len(first.unique(dim=0)) == len(bank) == 4
    assert torch.equal(outputs(DrawBank(model, 6, seed=7))[:4], first)
    model[2].mu_bias.data += 1
    assert_close(outputs(bank), first + 1)


def test_aleatoric_plus_epistemic_is_the_total():
    torch.manual_seed(0)
    p = torch.randn(7, 2, 4, dtype=torch.float64).softmax(2)
    mean, aleatoric, epistemic = split_uncertainty(p)
    for n, bar in enumerate(p.mean(0)):
        assert_close(aleatoric[n], sum(t.diag() - t.outer(t) for t in p[:, n]) / 7)
        assert_close(epistemic[n], p[:, n].T.cov(correction=0))
        assert_close(aleatoric[n] + epistemic[n], bar.diag() - bar.outer(bar))
    diagonals = [part.diagonal(dim1=1, dim2=2) for part in (aleatoric, epistemic)]
    assert_close(list(split_uncertainty(p, diagonal=True)), [mean, *diagonals])


def test_a_converted_model_computes_what_the_plain_one_did():
    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    torch.manual_seed(0)
    shared = nn.Linear(3, 3, bias=False)
    conv = nn.Conv2d(4, 2, (3, 2), padding="same", dilation=2, groups=2, padding_mode="reflect")
    plain = nn.Sequential(conv, shared, nn.ReLU(), shared, Doubled(3, 1)).double().eval()
    before = copy.deepcopy(plain.state_dict())
    with pytest.warns(match=r"stay plain: 4 \(Doubled\)\.$"):
        bayesian = to_bayesian(plain, sigma_start=0.1)
    assert torch.equal(bayesian(X.double()), plain(X.double()))
    assert bayesian[1] is bayesian[3]
    assert len(bayes_layers(bayesian)) == 2
    assert_close(bayesian[1].sigma.weight, torch.full((3, 3), 0.1 / 3**0.5).double())
    bayesian[0].mu_kernel.data.zero_()
    assert_close(plain.state_dict(), before)
    assert isinstance(to_bayesian(shared), BayesLinear)
