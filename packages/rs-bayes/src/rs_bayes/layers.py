"""Layers in which every weight is a Gaussian N(μ, σ²), with σ = softplus(ρ) (Bayes R-CNN, Eq. 8).

The parameters have the same names as bayesian-torch's, so a state dict of either loads into both.
"""

import math
from typing import Any, ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

PRIOR_SCALE = 1.0
SIGMA_START = 0.1


class Weights(NamedTuple):
    """A pair of tensors in the shapes of a layer's weight and bias, such as their means or noise.

    `bias` is None for a layer without one.
    """

    weight: Tensor
    bias: Tensor | None


class BayesLayer(nn.Module):
    """The base class of layers with Gaussian weights.

    In training mode, each call draws new weights. In evaluation mode, it uses the means. Inside a
    `sampling` or `posterior_mean` block, it uses that block's weights in either mode. A subclass
    sets `weight_name` and implements `compute`.

    Arguments:

    - `plain`: a torch layer, whose weight and bias become the means.
    - `prior_scale`: sets the prior, which is N(0, `prior_scale`² / fan-in) (Eq. 9).
    - `sigma_start`: the first σ of every weight, as a fraction of the prior's σ.
    - `fan_in`: the number of inputs to one output. The default is the size of a row of the weight.

    Attributes:

    - `weight_name`: "weight" or "kernel". The parameters are `mu_` and `rho_` followed by this
      name, and `mu_bias` and `rho_bias`.
    - `prior_sigma` and `start_sigma`: the prior's σ and the first σ. Neither is in the state dict.
    - `held`: the weights that an enclosing `sampling` or `posterior_mean` block has set, or None.
    """

    weight_name: ClassVar[str]

    def __init__(
        self, plain: Any, prior_scale: float, sigma_start: float, fan_in: int | None = None
    ) -> None:
        super().__init__()
        if min(prior_scale, sigma_start) <= 0:
            raise ValueError("prior_scale and sigma_start must both be above zero.")
        self.prior_sigma = prior_scale / math.sqrt(fan_in or plain.weight[0].numel())
        self.start_sigma = sigma_start * self.prior_sigma
        self.held: Weights | None = None
        start = self.start_sigma + math.log(-math.expm1(-self.start_sigma))  # softplus⁻¹
        for name, mean in ((self.weight_name, plain.weight), ("bias", plain.bias)):
            rho = None if mean is None else nn.Parameter(torch.full_like(mean, start))
            self.register_parameter(f"mu_{name}", mean)
            self.register_parameter(f"rho_{name}", rho)

    @property
    def mu(self) -> Weights:
        """The means μ of the weight and the bias, which are trained."""
        return self._pair("mu")

    @property
    def rho(self) -> Weights:
        """The trained parameters ρ that give the standard deviations, as σ = softplus(ρ)."""
        return self._pair("rho")

    @property
    def sigma(self) -> Weights:
        """The standard deviations σ of the weight and the bias."""
        weight, bias = self.rho
        return Weights(F.softplus(weight), None if bias is None else F.softplus(bias))

    @property
    def weight(self) -> Tensor:
        """The held weight, or else its means, for code that reads or initialises a plain layer."""
        return (self.held or self.mu).weight

    @property
    def bias(self) -> Tensor | None:
        """The held bias, or else its means. It is None for a layer without a bias."""
        return (self.held or self.mu).bias

    def noise(self, generator: torch.Generator | None = None) -> Weights:
        """Return standard normal noise ε in the shapes of the weight and the bias.

        A `generator` on the CPU gives the same numbers whatever device the layer is on.
        """

        def like(mean: Tensor) -> Tensor:
            device = generator.device if generator else mean.device
            return torch.randn(mean.shape, generator=generator, device=device).to(mean)

        weight, bias = self.mu
        return Weights(like(weight), None if bias is None else like(bias))

    def draw(self, noise: Weights, sigma: Weights | None = None) -> Weights:
        """Return the weights μ + σ·ε for the noise ε. Pass `sigma` to reuse it over many draws."""
        parts: Any = zip(self.mu, sigma or self.sigma, noise, strict=True)
        return Weights._make(mu if mu is None else mu.addcmul(s, e.to(mu)) for mu, s, e in parts)

    def forward(self, x: Tensor) -> Tensor:
        """Return the layer's output, in the same shape as the plain layer's.

        Every draw has separate noise, so a layer may be called many times before `backward`.
        """
        return self.compute(x, self._weights_for_call())

    def compute(self, x: Tensor, weights: Weights) -> Tensor:
        """Return the output for `x` with the given weights. Each subclass implements this."""
        raise NotImplementedError

    @property
    def _draws_each_call(self) -> bool:
        return self.held is None and self.training

    def _weights_for_call(self) -> Weights:
        """Return a new draw in training mode and else the means, unless a block holds weights."""
        return self.draw(self.noise()) if self._draws_each_call else self.held or self.mu

    def _pair(self, prefix: str) -> Weights:
        return Weights(*(getattr(self, f"{prefix}_{name}") for name in (self.weight_name, "bias")))


class BayesLinear(BayesLayer):
    """An `nn.Linear` with Gaussian weights. `BayesLayer` describes its prior and its modes."""

    weight_name = "weight"

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        prior_scale: float = PRIOR_SCALE,
        sigma_start: float = SIGMA_START,
    ) -> None:
        plain = nn.Linear(in_features, out_features, bias, device, dtype)
        super().__init__(plain, prior_scale, sigma_start)
        self.in_features, self.out_features = in_features, out_features

    def compute(self, x: Tensor, weights: Weights) -> Tensor:
        """Return the output (..., out_features) for `x` (..., in_features) with these weights."""
        return F.linear(x, *weights)

    def extra_repr(self) -> str:
        """Return the layer's sizes, as `print(model)` shows them."""
        return f"{self.in_features}, {self.out_features}"


def bayes_layers(model: nn.Module) -> list[BayesLayer]:
    """Return the Bayesian layers of `model`. A shared layer is listed once."""
    return [module for module in model.modules() if isinstance(module, BayesLayer)]
