"""Holding a model's weights still: at their means, or at one draw from the posterior."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import torch
from torch import nn

from rs_bayes.flat import flat_posterior, unflattened
from rs_bayes.layers import BayesLayer, Weights, bayes_layers


def posterior_mean(model: nn.Module, *, unless_held: bool = False) -> AbstractContextManager[None]:
    """Inside the block, every layer uses its means, in training mode too.

    With `unless_held`, a layer that an enclosing block holds keeps that block's weights. A model
    that opens a block around itself needs this, or it would undo its caller's `sampling`.
    """
    layers = _layers(model, unless_held)
    return _holding(layers, [layer.mu for layer in layers])


def sampling(
    model: nn.Module, seed: int | None = None, *, unless_held: bool = False
) -> AbstractContextManager[None]:
    """Inside the block, every call uses one and the same draw. Gradients reach μ and ρ.

    A `seed` names the draw, on any device, and leaves torch's own random state alone.
    `unless_held` is as for `posterior_mean`.
    """
    layers = _layers(model, unless_held)
    if seed is not None or not layers:
        return next(iter(DrawBank(nn.ModuleList(layers), 1, seed or 0)))
    mu, sigma = flat_posterior(layers)
    return _holding(layers, unflattened(mu.addcmul(sigma, torch.randn_like(mu)), layers))


class DrawBank:
    """`count` seeded draws whose noise is made once, and kept on the model's device.

    Its numbers are the same on every device. It stays valid as the model trains. The first draws
    of a larger bank are those of a smaller one.
    """

    def __init__(self, model: nn.Module, count: int, seed: int = 0) -> None:
        generator = torch.Generator().manual_seed(seed)
        self._layers = bayes_layers(model)
        self._noise = [[layer.noise(generator) for layer in self._layers] for _ in range(count)]

    def __len__(self) -> int:
        return len(self._noise)

    def __iter__(self) -> Iterator[AbstractContextManager[None]]:
        """A block for each draw, as `sampling` gives: `for draw in bank: with draw: ...`."""
        sigmas = [layer.sigma for layer in self._layers]
        for noise in self._noise:
            parts = zip(self._layers, noise, sigmas, strict=True)
            yield _holding(self._layers, [layer.draw(own, sigma) for layer, own, sigma in parts])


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
