"""Splitting a classifier's predictive variance into its two sources (Eq. 11)."""

from typing import NamedTuple

import torch
from torch import Tensor


class Uncertainty(NamedTuple):
    """The two parts sum to diag(p̄) − p̄p̄ᵀ. Their diagonals are each class's own variances."""

    mean: Tensor  # p̄, Eq. 10
    aleatoric: Tensor  # what stays uncertain when the weights are known
    epistemic: Tensor  # how much the draws disagree


def split_uncertainty(probabilities: Tensor, diagonal: bool = False) -> Uncertainty:
    """From T draws of softmax outputs (T, ..., K): p̄ (..., K) and two matrices (..., K, K).

    With `diagonal`, only their diagonals (..., K) are computed.
    """
    mean = probabilities.mean(0)
    deviation = probabilities - mean
    if diagonal:
        aleatoric = (probabilities * (1 - probabilities)).mean(0)
        return Uncertainty(mean, aleatoric, deviation.square().mean(0))
    return Uncertainty(mean, mean.diag_embed() - _mean_outer(probabilities), _mean_outer(deviation))


def _mean_outer(vectors: Tensor) -> Tensor:
    with torch.autocast(vectors.device.type, enabled=False):
        return torch.einsum("t...i,t...j->...ij", vectors, vectors) / len(vectors)
