"""SGD under which a Bayesian layer's σ can learn."""

from collections.abc import Callable
from typing import Any

import torch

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
                state = self.state[parameter]
                # The fused step fails once a branch that was skipped at first gets a gradient.
                if "momentum_buffer" not in state:
                    state["momentum_buffer"] = torch.zeros_like(parameter)
                if group.get("normalised") and (gradient := parameter.grad) is not None:
                    square = gradient.square()
                    mean = state.setdefault("mean_square", square).lerp_(square, 1 - _MEMORY)
                    gradient.mul_(1 - group["momentum"]).div_(mean.sqrt().add_(1e-12))
        super().step()
        return loss
