"""Context managers that hold a model's weights at their means, or at one draw from the posterior.

Blocks may be nested, and the innermost decides.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import torch
from torch import nn

from rs_bayes.flat import flat_posterior, unflattened
from rs_bayes.layers import BayesLayer, Weights, bayes_layers


def posterior_mean(model: nn.Module, *, unless_held: bool = False) -> AbstractContextManager[None]:
    """Return a context manager in which every Bayesian layer uses its means, even in training.

    With `unless_held`, a layer keeps the weights of an enclosing block, if there is one. A model
    that opens a block around itself needs this, or it would override its caller's `sampling`.
    """
    layers = _layers(model, unless_held)
    return _holding(layers, [layer.mu for layer in layers])


def sampling(
    model: nn.Module, seed: int | None = None, *, unless_held: bool = False
) -> AbstractContextManager[None]:
    """Return a context manager in which every call of `model` uses the same draw of its weights.

    Gradients reach μ and ρ. A `seed` gives the same draw on every device, and leaves torch's random
    state unchanged. Without a seed, each block has a new draw. `unless_held` is as for
    `posterior_mean`.
    """
    layers = _layers(model, unless_held)
    if seed is not None or not layers:
        return next(iter(DrawBank(nn.ModuleList(layers), 1, seed or 0)))
    mu, sigma = flat_posterior(layers)
    return _holding(layers, unflattened(mu.addcmul(sigma, torch.randn_like(mu)), layers))


class DrawBank:
    """A fixed set of `count` seeded draws of a model's weights, for use again and again.

    ```python
    for draw in DrawBank(model, count=30):
        with draw:
            outputs.append(model(x))
    ```

    The bank stores only the noise, on the model's device, so it stays valid as the model trains.
    The noise is the same on every device. With the same seed, a larger bank starts with the draws
    of a smaller one.
    """

    def __init__(self, model: nn.Module, count: int, seed: int = 0) -> None:
        generator = torch.Generator().manual_seed(seed)
        self._layers = bayes_layers(model)
        self._noise = [[layer.noise(generator) for layer in self._layers] for _ in range(count)]

    def __len__(self) -> int:
        return len(self._noise)

    def __iter__(self) -> Iterator[AbstractContextManager[None]]:
        """Yield a context manager for each draw, which works as that of `sampling` does."""
        sigmas = [layer.sigma for layer in self._layers]
        for noise in self._noise:
            parts = zip(self._layers, noise, sigmas, strict=True)
            yield _holding(self._layers, [layer.draw(eps, sigma) for layer, eps, sigma in parts])


def _layers(model: nn.Module, unless_held: bool) -> list[BayesLayer]:
    return [layer for layer in bayes_layers(model) if not unless_held or layer.held is None]


@contextmanager
def _holding(layers: Sequence[BayesLayer], weights: Sequence[Weights]) -> Iterator[None]:
    def hold(values: Iterable[Weights | None]) -> None:
        for layer, value in zip(layers, values, strict=True):
            layer.held = value

    before = [layer.held for layer in layers]
    hold(weights)
    try:
        yield
    finally:
        hold(before)
