"""Dot-product attention with an additive bias and dropout (FGAA-FPN, Eq. 20–21).

Shapes: B images, A heads of d channels, n queries, N keys.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

_RANDOM_VALUES = 2**16  # Dropout spends 16 random bits on each weight.


def attention(q: Tensor, k: Tensor, v: Tensor, bias: Tensor, dropout: float) -> Tensor:
    """Return softmax(q·kᵀ + bias)·v, of shape (B, A, n, d), with dropout on the weights.

    The queries `q` (B, A, n, d) must already be scaled. `k` and `v` are (B, A, N, d), and `bias` is
    (B or 1, A, n, N).

    On the CPU, torch has no fused kernel that trains a bias. Its fallback takes five times as long
    as this function, because it computes in float32 and draws a full random number for each weight.
    """
    if q.device.type != "cpu" or not (dropout or bias.requires_grad):
        return F.scaled_dot_product_attention(q, k, v, bias, dropout, scale=1)
    weights = (q @ k.mT).add_(bias).softmax(3)
    if not dropout:
        return weights @ v
    dropped = min(round(dropout * _RANDOM_VALUES), _RANDOM_VALUES - 1)
    draws = torch.empty(-(-weights.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
    bits = draws.view(torch.int16)[: weights.numel()].view(weights.shape)
    kept = bits >= dropped - _RANDOM_VALUES // 2
    return (weights * kept.to(weights.dtype)) @ v * (_RANDOM_VALUES / (_RANDOM_VALUES - dropped))
