"""Muon (Jordan et al. 2024): momentum whose update matrix is made nearly orthogonal.

A few directions dominate a young network's gradient. Giving the weak ones equal steps is what
lets layers that start from nothing learn in a few thousand steps.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.sgd import sgd

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 5
_ADAM_RMS = 0.2  # Scaled to the size of AdamW's steps, one learning rate suits both.


def suits_muon(parameter: Tensor) -> bool:
    """Whether it is a hidden layer's matrix: not a bias, a depthwise filter or a thin output."""
    return parameter.ndim > 1 and min(parameter.shape[:2]) >= 32


class Muon(torch.optim.AdamW):
    """AdamW, except for the groups that name the `orthogonalise_in` number type.

    `torch.optim.Muon` takes neither convolutions nor a mix with other parameters, and works on one
    matrix at a time. Here, the matrices of one shape are one stack.
    """

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            if group.get("orthogonalise_in"):
                self._update(group)
        super().step()
        return loss

    @torch.no_grad()
    def _update(self, group: dict[str, Any]) -> None:
        by_shape = defaultdict(list)
        for parameter in group["params"]:
            if parameter.grad is not None:
                by_shape[parameter.shape].append(parameter)
        parameters = [parameter for alike in by_shape.values() for parameter in alike]
        updates = [update for alike in by_shape.values() for update in self._updates(alike, group)]
        # Without momentum, SGD's step is p − rate × (update + decay × p), for all of them at once.
        plain: dict[str, Any] = {
            "momentum": 0,
            "dampening": 0,
            "nesterov": False,
            "maximize": False,
        }
        rates = {name: group[name] for name in ("lr", "weight_decay")}
        sgd(parameters, updates, [None] * len(updates), fused=True, **plain, **rates)

    def _updates(self, alike: list[Tensor], group: dict[str, Any]) -> list[Tensor]:
        """For parameters of one shape. Their gradients are used up, so that AdamW skips them."""
        gradients, momenta, momentum = [], [], group["betas"][0]
        for parameter in alike:
            if not (state := self.state[parameter]):
                state["momentum"] = torch.zeros_like(parameter)
            momenta.append(state["momentum"])
            gradients.append(parameter.grad)
            parameter.grad = None
        ahead, averages = _stacked(gradients), _stacked(momenta)
        ahead.lerp_(averages.lerp_(ahead, 1 - momentum), momentum)
        matrices = orthogonalise(ahead.flatten(2), group["orthogonalise_in"])
        ahead.flatten(2).copy_(matrices).mul_(_ADAM_RMS * max(matrices.shape[1:]) ** 0.5)

        updates = []
        for parameter, average, update in zip(alike, averages, ahead, strict=True):
            self.state[parameter]["momentum"] = average.movedim(-1, 1)
            updates.append(_laid_out_as(parameter, update.movedim(-1, 1)))
        return updates


def orthogonalise(matrices: Tensor, number_type: torch.dtype = torch.float32) -> Tensor:
    """Return matrices (B, R, C) with the same singular vectors, and singular values of about 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT, number_type).mT
    a, b, c = _NEWTON_SCHULZ
    x = torch.nn.functional.normalize(matrices, dim=(1, 2)).to(number_type)  # type: ignore[arg-type]
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def _stacked(tensors: list[Any]) -> Tensor:
    """With each one's channels last, as a placed model's kernels lie in memory."""
    return torch.stack([tensor.movedim(1, -1) for tensor in tensors]).contiguous()


def _laid_out_as(parameter: Tensor, values: Tensor) -> Tensor:
    """Fused optimisers take both to lie alike in memory."""
    if parameter.movedim(1, -1).is_contiguous():
        return values.as_strided(parameter.shape, parameter.stride())
    return torch.empty_like(parameter).copy_(values)
