"""Muon (Jordan et al. 2024): momentum whose update matrix is made nearly orthogonal.

A few directions dominate the gradient of an untrained layer. Muon takes equal steps in the weak
directions too, which lets such layers learn in a few thousand steps.

timm's and torch's Muon make 4 to 7 times our operator calls, and take 18 times as long on a CPU
without bfloat16: they work on one matrix at a time, always in bfloat16.
"""

from itertools import groupby
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.optim.sgd import sgd

from rs_engine.optimisers.flat import flatten, unflatten

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 5
_FEW_ROWS = 128  # On an accelerator, all matrices with at most this many rows share one batch.
_ADAM_RMS = 0.2  # Updates are scaled to the size of AdamW's, so one learning rate suits both.


def suits_muon(parameter: Tensor) -> bool:
    """Return whether it is a hidden layer's matrix: no bias, depthwise filter or thin output."""
    return parameter.ndim > 1 and min(parameter.shape[:2]) >= 32


def make_muon(
    groups: list[dict[str, Any]], momentum: float, dtype: torch.dtype
) -> torch.optim.AdamW:
    """Return torch's AdamW, in which the groups marked `muon` take Muon's step in its place."""

    def step_matrices(optimiser: torch.optim.Optimizer, *_: object) -> None:
        for group in optimiser.param_groups:
            if group.get("muon"):
                _muon_step(group, optimiser.state, dtype)

    optimiser = torch.optim.AdamW(groups, betas=(momentum, 0.99), fused=True)
    optimiser.register_step_pre_hook(step_matrices)
    return optimiser


def orthogonalise(matrices: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """Return matrices (B, R, C) with the same singular vectors, and singular values of about 1.

    It computes in `dtype`, and is quickest with R <= C.
    """
    a, b, c = _NEWTON_SCHULZ
    norms = torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-12)
    x = (matrices / norms).to(dtype)
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


@torch.no_grad()
def _muon_step(group: dict[str, Any], states: dict[Any, Any], dtype: torch.dtype) -> None:
    """Update the group's parameters, and clear their gradients so that AdamW skips them."""
    parameters = sorted((p for p in group["params"] if p.grad is not None), key=_sides)
    if not parameters:
        return
    for parameter in parameters:
        if not states[parameter]:
            states[parameter]["momentum"] = torch.zeros_like(parameter)
    updates, momentum = flatten([parameter.grad for parameter in parameters]), group["betas"][0]
    averages = flatten([states[parameter]["momentum"] for parameter in parameters])
    updates.lerp_(averages.lerp_(updates, 1 - momentum), momentum)  # Nesterov's momentum
    for parameter, average in zip(parameters, unflatten(averages, parameters), strict=True):
        parameter.grad, states[parameter]["momentum"] = None, average

    _orthogonalise_stacks(_stacks(updates, parameters), dtype)
    # Without momentum, SGD's step is p − rate × (update + decay × p), in one call for them all.
    options: dict[str, Any] = {"momentum": 0, "dampening": 0, "nesterov": False}
    options |= {"maximize": False, "lr": group["lr"], "weight_decay": group["weight_decay"]}
    sgd(parameters, unflatten(updates, parameters), [None] * len(parameters), fused=True, **options)


def _sides(parameter: Tensor) -> tuple[int, int, int]:
    """Return the shorter side, the longer side and the rows of a parameter seen as a matrix."""
    rows, columns = len(parameter), parameter.numel() // len(parameter)
    return min(rows, columns), max(rows, columns), rows


def _stacks(values: Tensor, parameters: list[Tensor]) -> list[Tensor]:
    """Return views (B, shorter side, longer side) of the flat `values`, one for each shape."""
    shapes = [(len(list(alike)), *sides) for sides, alike in groupby(parameters, _sides)]
    parts = values.split([count * short * long for count, short, long, _ in shapes])
    return [
        part.view(count, short, long) if rows == short else part.view(count, long, short).mT
        for part, (count, short, long, rows) in zip(parts, shapes, strict=True)
    ]


def _orthogonalise_stacks(stacks: list[Tensor], dtype: torch.dtype) -> None:
    """Orthogonalise the stacks in place, and scale them to the size of AdamW's updates.

    Padding with zeros does not change the result, so an accelerator pads stacks of similar height
    into one batch. That costs arithmetic and saves operator calls, which is no gain on a CPU.
    """
    batches = groupby(stacks, lambda s: id(s) if s.is_cpu else max(s.shape[1], _FEW_ROWS))
    for batch in (list(alike) for _, alike in batches):
        height, width = (max(stack.shape[side] for stack in batch) for side in (1, 2))
        margins = [(0, width - stack.shape[2], 0, height - stack.shape[1]) for stack in batch]
        padded = [F.pad(s, pad) if any(pad) else s for s, pad in zip(batch, margins, strict=True)]
        results = orthogonalise(torch.cat(padded) if len(padded) > 1 else padded[0], dtype)
        for stack, result in zip(batch, results.split([len(s) for s in batch]), strict=True):
            _, rows, columns = stack.shape
            torch.mul(result[:, :rows, :columns], _ADAM_RMS * columns**0.5, out=stack)
