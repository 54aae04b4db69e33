"""Against bayesian-torch's own layers. Both take their noise from torch's generator, in order."""

import pytest
import torch
from bayesian_torch import layers as theirs
from torch import nn
from torch.testing import assert_close

from rs_bayes import BayesConv2d, BayesLinear, kl_divergence, posterior_mean, to_bayesian
from rs_bayes.bayesian_torch import (
    FlipoutConv2d,
    FlipoutLinear,
    from_bayesian_torch,
    to_bayesian_torch,
)

CONV = (4, 6, 3, 2, 1, 1, 2), (2, 4, 5, 5)
LINEAR = (5, 3), (2, 5)
pytestmark = pytest.mark.parametrize(
    ("our_kind", "their_kind", "arguments", "shape"),
    [
        (BayesConv2d, theirs.Conv2dReparameterization, *CONV),
        (BayesLinear, theirs.LinearReparameterization, *LINEAR),
        (FlipoutConv2d, theirs.Conv2dFlipout, *CONV),
        (FlipoutLinear, theirs.LinearFlipout, *LINEAR),
    ],
)


def results(layer, inputs, backward_each=False, **options):
    """Outputs and gradients for a fixed stream of noise."""
    torch.manual_seed(1)
    layer.zero_grad()
    outputs = []
    for x in inputs:
        outputs.append(layer(x, **options))
        if backward_each:
            outputs[-1].square().sum().backward()
    if not backward_each:
        torch.stack(outputs).square().sum().backward()
    return outputs, {name: parameter.grad for name, parameter in layer.named_parameters()}


@pytest.mark.parametrize("bias", [True, False])
def test_outputs_and_gradients_over_five_calls(our_kind, their_kind, arguments, shape, bias):
    torch.manual_seed(0)
    oracle, ours = their_kind(*arguments, bias=bias), our_kind(*arguments, bias=bias)
    ours.load_state_dict(oracle.state_dict())
    inputs = torch.randn(5, *shape)
    # Their gradients are right only if `backward` follows each call.
    wanted = results(oracle, inputs, backward_each=True, return_kl=False)
    for layer in (ours, from_bayesian_torch(oracle), to_bayesian_torch(ours)):
        assert_close(results(layer, inputs), wanted)


def test_conversion_keeps_the_kind_and_the_prior(our_kind, their_kind, arguments, shape):
    torch.manual_seed(0)
    ours = nn.Sequential(our_kind(*arguments, bias=False, prior_scale=3))
    there = to_bayesian_torch(ours)
    back = from_bayesian_torch(there)
    assert (type(there[0]), type(back[0])) == (their_kind, our_kind)
    assert_close(there[0].kl_loss() * ours[0].weight.numel(), kl_divergence(ours))
    assert_close(kl_divergence(back), kl_divergence(ours))
    there[0].prior_weight_mu += 1
    with pytest.raises(ValueError, match="mean 0"):
        from_bayesian_torch(there)


def test_every_estimator_has_a_posterior_mean(our_kind, their_kind, arguments, shape):
    kind = "conv" if len(shape) == 4 else "linear"
    plain, x = (nn.Conv2d if kind == "conv" else nn.Linear)(*arguments), torch.ones(shape)
    layer = to_bayesian(plain, **{kind: our_kind})
    first, second = layer(x)
    assert torch.equal(first, second) == ("Flipout" not in our_kind.__name__)
    with posterior_mean(layer):
        assert torch.equal(layer(x), plain(x))
