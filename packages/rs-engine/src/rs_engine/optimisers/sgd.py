"""torch's SGD, with normalised gradients for the ρ of Bayesian layers, where σ = softplus(ρ).

The gradient of ρ is about σ times that of its weight, so plain SGD would leave σ where it starts.
`torch.optim.RMSprop` is as fast, but starts its average at zero: its first step is 10 times ours.
"""

from typing import Any

import torch

from rs_engine.optimisers.flat import flatten, unflatten

_AVERAGE_DECAY = 0.99


def make_sgd(groups: list[dict[str, Any]], momentum: float) -> torch.optim.SGD:
    """Return torch's SGD, in which the groups marked `normalised` take steps of Adam's size."""
    optimiser = torch.optim.SGD(groups, momentum=momentum, fused=True)
    optimiser.register_step_pre_hook(_prepare_step)
    return optimiser


def _prepare_step(optimiser: torch.optim.Optimizer, *_: object) -> None:
    for group in optimiser.param_groups:
        for parameter in group["params"]:
            # Without this, the fused step fails when a branch that was skipped gets a gradient.
            if "momentum_buffer" not in (state := optimiser.state[parameter]):
                state["momentum_buffer"] = torch.zeros_like(parameter)
        learning = [parameter for parameter in group["params"] if parameter.grad is not None]
        if group.get("normalised") and learning:
            _normalise(learning, optimiser.state, 1 - group["momentum"])


def _normalise(parameters: list[Any], states: dict[Any, Any], scale: float) -> None:
    """Divide the gradients by their running root mean square, and multiply them by `scale`."""
    for parameter in parameters:
        if "mean_square" not in states[parameter]:
            states[parameter]["mean_square"] = parameter.grad.square()
    gradients = flatten([parameter.grad for parameter in parameters])
    squares = flatten([states[parameter]["mean_square"] for parameter in parameters])
    squares.lerp_(gradients.square(), 1 - _AVERAGE_DECAY)
    gradients.mul_(scale).div_(squares.sqrt().add_(1e-12))
    parts = unflatten(gradients, parameters), unflatten(squares, parameters)
    for parameter, gradient, mean_square in zip(parameters, *parts, strict=True):
        parameter.grad, states[parameter]["mean_square"] = gradient, mean_square
