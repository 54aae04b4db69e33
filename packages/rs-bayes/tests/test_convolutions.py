"""Every convolution of torch's, against the plain layer and against bayesian-torch's."""

import pytest
import torch
from torch import nn
from torch.distributions import Normal
from torch.distributions import kl_divergence as reference_kl
from torch.testing import assert_close

from rs_bayes import bayes_layers, kl_divergence, posterior_mean, sampling, to_bayesian
from rs_bayes.bayesian_torch import from_bayesian_torch, to_bayesian_torch

every_kind = pytest.mark.parametrize(
    "name", [f"{kind}{axes}d" for kind in ("Conv", "ConvTranspose") for axes in (1, 2, 3)]
)


def plain_and_input(name, **options):
    torch.manual_seed(0)
    axes = int(name[-2])
    options = {"stride": 2, "padding": 1, "dilation": 2, "groups": 2} | options
    if "Transpose" in name:
        options["output_padding"] = 1
    return getattr(nn, name)(4, 6, (3, 2, 3)[:axes], **options), torch.randn(
        2, 4, *(7, 6, 5)[:axes]
    )


@every_kind
@pytest.mark.filterwarnings("error")
def test_it_is_the_plain_layer_with_drawn_weights(name):
    plain, x = plain_and_input(name)
    layer = to_bayesian(plain)
    with posterior_mean(layer):
        assert torch.equal(layer(x), plain(x))
    for seed in (None, 1):
        with sampling(layer, seed):
            drawn = {"weight": layer.weight, "bias": layer.bias}
            assert (layer.weight != plain.weight).all()
            assert_close(layer(x), torch.func.functional_call(plain, drawn, x))

    prior = (2 * plain.weight[0, 0].numel()) ** -0.5  # Each output sees two input channels.
    means = torch.cat([plain.weight.flatten(), plain.bias])
    wanted = reference_kl(Normal(means, prior / 10), Normal(0, prior)).sum()
    assert_close(kl_divergence(layer), wanted)


@every_kind
def test_it_computes_what_bayesian_torch_does(name):
    plain, x = plain_and_input(name)
    ours = to_bayesian(plain)
    theirs = to_bayesian_torch(ours)
    assert type(theirs).__name__ == f"{name}Reparameterization"
    results = []
    for layer in (theirs, ours, from_bayesian_torch(theirs)):
        torch.manual_seed(1)
        output = layer(x)
        results.append((output, torch.autograd.grad(output.square().sum(), layer.rho_kernel)))
    assert_close(results[1:], results[:1] * 2)


@pytest.mark.parametrize("name", ["Conv1d", "Conv3d"])
def test_other_padding_modes(name):
    plain, x = plain_and_input(name, stride=1, padding="same", padding_mode="circular")
    assert torch.equal(to_bayesian(plain).eval()(x), plain(x))


@pytest.mark.parametrize("size", [(15, 11), (2, 6, 16, 11)])
def test_a_transposed_convolution_takes_an_output_size(size):
    plain, x = plain_and_input("ConvTranspose2d")
    layer = to_bayesian(plain)
    assert not torch.equal(layer(x, output_size=size), layer(x, output_size=size))
    assert torch.equal(layer.eval()(x, output_size=size), plain(x, output_size=size))


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Embedding(3, 4),
        lambda: nn.LSTM(3, 4),
        lambda: nn.Bilinear(2, 2, 2),
        lambda: nn.MultiheadAttention(4, 2),
        lambda: nn.LazyConv2d(3, 1),
        lambda: nn.utils.spectral_norm(nn.Linear(2, 2)),
        lambda: nn.utils.parametrizations.weight_norm(nn.Conv1d(2, 2, 1)),
    ],
)
def test_weights_that_stay_plain_are_named(make):
    with pytest.warns(match="stay plain: odd"):
        model = to_bayesian(nn.ModuleDict({"usual": nn.Linear(2, 2), "odd": make()}))
    assert bayes_layers(model) == [model["usual"]]


@pytest.mark.filterwarnings("error")
def test_norms_stay_plain_without_a_warning():
    norms = nn.Sequential(nn.BatchNorm2d(4), nn.GroupNorm(2, 4), nn.LayerNorm((4, 3)), nn.PReLU())
    assert_close(to_bayesian(norms).state_dict(), norms.state_dict())
