"""Layers whose every weight is a Gaussian N(μ, σ²), with σ = softplus(ρ) (Eq. 8).

The parameters have bayesian-torch's names, so state dicts load both ways.
"""

import math
from typing import Any, ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

PRIOR_SCALE = 1.0
SIGMA_START = 0.1


class Weights(NamedTuple):
    """A tensor for a layer's weight and one for its bias: values, spreads or noise."""

    weight: Tensor
    bias: Tensor | None


class BayesLayer(nn.Module):
    """Like dropout, it is random in training mode and uses its means in evaluation mode.

    The prior is N(0, `prior_scale`² / fan-in) (Eq. 9). The means start as `plain`'s weights, and
    σ as the share `sigma_start` of the prior's. The fan-in is the size of a row of the weights,
    unless given.
    """

    weight_name: ClassVar[str]

    def __init__(
        self, plain: Any, prior_scale: float, sigma_start: float, fan_in: int | None = None
    ) -> None:
        super().__init__()
        if min(prior_scale, sigma_start) <= 0:
            raise ValueError("prior_scale and sigma_start must be above zero")
        self.prior_sigma = prior_scale / math.sqrt(fan_in or plain.weight[0].numel())
        self.start_sigma = sigma_start * self.prior_sigma
        self.held: Weights | None = None  # set inside `sampling` and `posterior_mean`
        start = self.start_sigma + math.log(-math.expm1(-self.start_sigma))  # softplus⁻¹
        for name, mean in ((self.weight_name, plain.weight), ("bias", plain.bias)):
            rho = None if mean is None else nn.Parameter(torch.full_like(mean, start))
            self.register_parameter(f"mu_{name}", mean)
            self.register_parameter(f"rho_{name}", rho)

    @property
    def mu(self) -> Weights:
        return self._pair("mu")

    @property
    def rho(self) -> Weights:
        return self._pair("rho")

    @property
    def sigma(self) -> Weights:
        weight, bias = self.rho
        return Weights(F.softplus(weight), None if bias is None else F.softplus(bias))

    @property
    def weight(self) -> Tensor:
        """For code that initialises or reads a layer: the held draw, or else the means."""
        return (self.held or self.mu).weight

    @property
    def bias(self) -> Tensor | None:
        return (self.held or self.mu).bias

    def noise(self, generator: torch.Generator | None = None) -> Weights:
        """Standard normal ε. A CPU `generator` gives the same numbers on every device."""

        def like(mean: Tensor) -> Tensor:
            device = generator.device if generator else mean.device
            return torch.randn(mean.shape, generator=generator, device=device).to(mean)

        weight, bias = self.mu
        return Weights(like(weight), None if bias is None else like(bias))

    def draw(self, noise: Weights, sigma: Weights | None = None) -> Weights:
        """w = μ + σ·ε. Give `sigma` to compute it only once for many draws."""
        parts: Any = zip(self.mu, sigma or self.sigma, noise, strict=True)
        return Weights._make(mu if mu is None else mu.addcmul(s, e.to(mu)) for mu, s, e in parts)

    def forward(self, x: Tensor) -> Tensor:
        if self.held is None and self.training:
            return self.estimate(x)
        return self.compute(x, self.held or self.mu)

    def estimate(self, x: Tensor) -> Tensor:
        """A random output. The noise is new and the call's own, so a layer may be called often."""
        return self.compute(x, self.draw(self.noise()))

    def compute(self, x: Tensor, weights: Weights) -> Tensor:
        raise NotImplementedError

    def _pair(self, prefix: str) -> Weights:
        return Weights(*(getattr(self, f"{prefix}_{name}") for name in (self.weight_name, "bias")))


class BayesLinear(BayesLayer):
    """`nn.Linear` with Gaussian weights."""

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
        return F.linear(x, *weights)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}"


def bayes_layers(model: nn.Module) -> list[BayesLayer]:
    """Each of the model's Bayesian layers, once."""
    return [module for module in model.modules() if isinstance(module, BayesLayer)]
