"""SGD under which a Bayesian layer's σ can learn."""

from collections.abc import Callable
from typing import Any

import torch

from rs_engine.optimisers.flat import joined, parted

_MEMORY = 0.99


class SGD(torch.optim.SGD):
    """Plain SGD, except that `normalised` groups take steps of Adam's size.

    ρ's gradient is its weight's, times σ. At a rate that suits the weights, σ would never move.
    """

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            for parameter in group["params"]:
                # The fused step fails once a branch that was skipped at first gets a gradient.
                if "momentum_buffer" not in (state := self.state[parameter]):
                    state["momentum_buffer"] = torch.zeros_like(parameter)
            learning = [parameter for parameter in group["params"] if parameter.grad is not None]
            if group.get("normalised") and learning:
                self._normalise(learning, 1 - group["momentum"])
        super().step()
        return loss

    def _normalise(self, parameters: list[Any], share: float) -> None:
        """Divide the gradients by their running size, all as one vector."""
        for parameter in parameters:
            if "mean_square" not in (state := self.state[parameter]):
                state["mean_square"] = parameter.grad.square()
        gradient = joined([parameter.grad for parameter in parameters])
        mean = joined([self.state[parameter]["mean_square"] for parameter in parameters])
        mean.lerp_(gradient.square(), 1 - _MEMORY)
        gradient.mul_(share).div_(mean.sqrt().add_(1e-12))
        parts = parted(gradient, parameters), parted(mean, parameters)
        for parameter, own, own_mean in zip(parameters, *parts, strict=True):
            parameter.grad, self.state[parameter]["mean_square"] = own, own_mean
