"""softmax(q·k + bias)·v, with dropout on the weights."""

import torch
import torch.nn.functional as F
from torch import Tensor

_LEVELS = 2**16


def attention(q: Tensor, k: Tensor, v: Tensor, bias: Tensor, dropout: float) -> Tensor:
    """For queries (B, A, n, d), already scaled, and a bias (B or 1, A, n, N).

    On the CPU, torch has no fused kernel that learns a bias, and its fallback takes five times as
    long as these lines: it computes in float32 and draws a whole random number for each weight.
    """
    if q.device.type != "cpu" or not (dropout or bias.requires_grad):
        return F.scaled_dot_product_attention(q, k, v, bias, dropout, scale=1)
    weights = (q @ k.mT).add_(bias).softmax(3)
    if not dropout:
        return weights @ v
    dropped = min(round(dropout * _LEVELS), _LEVELS - 1)
    draws = torch.empty(-(-weights.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
    kept = draws.view(torch.int16)[: weights.numel()].view(weights.shape) >= dropped - _LEVELS // 2
    return (weights * kept.to(weights.dtype)) @ v * (_LEVELS / (_LEVELS - dropped))
