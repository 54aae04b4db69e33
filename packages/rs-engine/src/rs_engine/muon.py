"""Muon (Jordan et al. 2024): momentum whose update matrix is made nearly orthogonal.

A few directions dominate a young network's gradient. Giving the weak ones equal steps is what
lets layers that start from nothing learn in a few thousand steps.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 5
_ADAM_RMS = 0.2  # Scaled to the size of AdamW's steps, one learning rate suits both.


def suits_muon(parameter: Tensor) -> bool:
    """Whether it is a hidden layer's matrix: not a bias, a depthwise filter or a thin output."""
    return parameter.ndim > 1 and min(parameter.shape[:2]) >= 32


class Muon(torch.optim.AdamW):
    """AdamW, except for the groups that name the `orthogonalise_in` number type.

    `torch.optim.Muon` takes neither convolutions nor a mix with other parameters.
    """

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            if group.get("orthogonalise_in"):
                for parameter in group["params"]:
                    self._update(parameter, group)
        super().step()
        return loss

    @torch.no_grad()
    def _update(self, parameter: Tensor, group: dict[str, Any]) -> None:
        gradient, parameter.grad = parameter.grad, None  # AdamW skips what has no gradient.
        if gradient is None:
            return
        state, momentum = self.state[parameter], group["betas"][0]
        if not state:
            state["momentum"] = torch.zeros_like(parameter)
        ahead = gradient.lerp_(state["momentum"].lerp_(gradient, 1 - momentum), momentum)
        ahead = ahead.movedim(1, -1)  # Flattening is then free for channels-last weights.
        update = orthogonalise(ahead.flatten(1).to(group["orthogonalise_in"]))
        step = group["lr"] * _ADAM_RMS * max(update.shape) ** 0.5
        parameter.mul_(1 - group["lr"] * group["weight_decay"])
        parameter.sub_(update.reshape(ahead.shape).movedim(-1, 1), alpha=step)


def orthogonalise(matrix: Tensor) -> Tensor:
    """The same singular vectors, with singular values pushed to about 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    a, b, c = _NEWTON_SCHULZ
    x = matrix / matrix.norm().clamp(min=1e-12)
    for _ in range(_ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
