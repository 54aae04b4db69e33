"""Muon (Jordan et al. 2024): momentum whose update matrix is made nearly orthogonal.

A few directions dominate a young network's gradient. Giving the weak ones equal steps is what
lets layers that start from nothing learn in a few thousand steps.
"""

from collections.abc import Callable
from itertools import groupby
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.optim.sgd import sgd

from rs_engine.optimisers.flat import joined, parted

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 5
_LOW = 128  # rows
_ADAM_RMS = 0.2  # Scaled to the size of AdamW's steps, one learning rate suits both.


def suits_muon(parameter: Tensor) -> bool:
    """Whether it is a hidden layer's matrix: not a bias, a depthwise filter or a thin output."""
    return parameter.ndim > 1 and min(parameter.shape[:2]) >= 32


class Muon(torch.optim.AdamW):
    """AdamW, except for the groups that name the `orthogonalise_in` number type.

    `torch.optim.Muon` takes neither convolutions nor a mix with other parameters, and works on one
    matrix at a time. Here, similar matrices are one stack.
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
        parameters = sorted((p for p in group["params"] if p.grad is not None), key=_sides)
        if not parameters:
            return
        for parameter in parameters:
            if not (state := self.state[parameter]):
                state["momentum"] = torch.zeros_like(parameter)
        ahead, momentum = joined([parameter.grad for parameter in parameters]), group["betas"][0]
        averages = joined([self.state[parameter]["momentum"] for parameter in parameters])
        ahead.lerp_(averages.lerp_(ahead, 1 - momentum), momentum)
        for parameter, average in zip(parameters, parted(averages, parameters), strict=True):
            # AdamW skips what has no gradient.
            parameter.grad, self.state[parameter]["momentum"] = None, average

        _orthogonalise_all(_stacks(ahead, parameters), group["orthogonalise_in"])
        # Without momentum, SGD's step is p − rate × (update + decay × p), for all of them at once.
        plain: dict[str, Any] = {"momentum": 0, "dampening": 0, "nesterov": False}
        plain |= {"maximize": False, "lr": group["lr"], "weight_decay": group["weight_decay"]}
        sgd(parameters, parted(ahead, parameters), [None] * len(parameters), fused=True, **plain)


def orthogonalise(matrices: Tensor, number_type: torch.dtype = torch.float32) -> Tensor:
    """Return matrices (B, R, C) with the same singular vectors, and singular values of about 1.

    It is quickest with R <= C.
    """
    a, b, c = _NEWTON_SCHULZ
    sizes = torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-12)
    x = (matrices / sizes).to(number_type)
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def _sides(parameter: Tensor) -> tuple[int, int, int]:
    """As a matrix: its shorter side, its longer side, and its rows."""
    rows, columns = len(parameter), parameter.numel() // len(parameter)
    return min(rows, columns), max(rows, columns), rows


def _stacks(values: Tensor, parameters: list[Tensor]) -> list[Tensor]:
    """Views (B, shorter side, longer side) of the joined `values`, one for each run of a shape."""
    runs = [(len(list(alike)), *sides) for sides, alike in groupby(parameters, _sides)]
    parts = values.split([count * short * long for count, short, long, _ in runs])
    return [
        part.view(count, short, long) if rows == short else part.view(count, long, short).mT
        for part, (count, short, long, rows) in zip(parts, runs, strict=True)
    ]


def _orthogonalise_all(stacks: list[Tensor], number_type: torch.dtype) -> None:
    """In place, and scaled to AdamW's size.

    Rows and columns of zeros change nothing, so an accelerator pads the stacks of one height into
    one, and all the low ones too. That spends arithmetic to save launches: on a CPU, a loss.
    """
    for _, run in groupby(stacks, lambda s: s.shape[1:] if s.is_cpu else max(s.shape[1], _LOW)):
        alike = list(run)
        height, width = (max(stack.shape[side] for stack in alike) for side in (1, 2))
        margins = [(0, width - stack.shape[2], 0, height - stack.shape[1]) for stack in alike]
        padded = [F.pad(s, own) if any(own) else s for s, own in zip(alike, margins, strict=True)]
        results = orthogonalise(torch.cat(padded) if len(padded) > 1 else padded[0], number_type)
        for stack, result in zip(alike, results.split([len(s) for s in alike]), strict=True):
            _, rows, columns = stack.shape
            torch.mul(result[:, :rows, :columns], _ADAM_RMS * columns**0.5, out=stack)
