"""The split of a classifier's variance into aleatoric and epistemic parts (Bayes R-CNN, Eq. 10–11).

Shapes: T draws of the weights, K classes.
"""

from typing import NamedTuple

import torch
from torch import Tensor


class Uncertainty(NamedTuple):
    """The mean p̄ of the class probabilities p over the draws, and the two parts of their variance.

    Attributes:

    - `mean` (..., K): p̄ (Eq. 10).
    - `aleatoric` (..., K, K): the mean of diag(p) − ppᵀ. It is the uncertainty that would remain if
      the weights were known.
    - `epistemic` (..., K, K): the mean of (p − p̄)(p − p̄)ᵀ. It is how much the draws disagree.

    The two parts sum to diag(p̄) − p̄p̄ᵀ, and their diagonals hold the variances of single classes.
    """

    mean: Tensor
    aleatoric: Tensor
    epistemic: Tensor


def split_uncertainty(probabilities: Tensor, diagonal: bool = False) -> Uncertainty:
    """Return the mean and the two parts of the variance of softmax outputs (T, ..., K).

    With `diagonal`, each part is only its diagonal (..., K), not the whole matrix (..., K, K).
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
