"""AAMHA, the angle-aware multi-head attention of FGAA-FPN (§3.3, Eq. 12–23).

Every cell of a map attends to every cell. Two biases are added to the attention logits: one for the
direction between the two cells (Eq. 15–17), and one for whether they are foreground (Eq. 18–19).

Shapes: B images, C channels, H × W cells, A heads of d channels, D = A·d, N = H·W tokens, n queries
in a chunk of whole rows.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from rs_boxes.batching import shared
from rs_necks.norm import CellNorm, GroupNorm

# The most query–key pairs in a chunk. A CPU counts the whole batch, which must fit its cache.
# A GPU counts one image, so that a larger batch takes no more kernel launches.
_CPU_PAIRS, _ACCELERATOR_PAIRS = 2**20, 2**23
# Attention weights are stored for the gradient only while one head's take at most this many bytes.
_KEPT_BYTES = 2**25
_RANDOM_VALUES = 2**16  # Dropout spends 16 random bits on each weight.


class AAMHA(nn.Module):
    """Self-attention over a feature map, biased by direction and by foreground.

    The queries are processed a few rows at a time, so a large map needs no N × N tensor. In
    training, a large map's attention weights are computed again for the gradient, not stored.

    Arguments:

    - `channels`: C.
    - `embed_channels`: D, the width of the queries, keys and values. The default is C.
    - `heads`: A, which must divide D.
    - `gamma`: γ, the weight of the orientation bias. 0 turns it off.
    - `beta`: β, the weight of the foreground bias. 0 turns it off.
    - `dropout`: the probability of dropping an attention weight in training.
    - `residual`: whether the norm comes before the attention, over each cell's channels, and the
      output layer starts at zero. The module then starts by changing nothing. In the paper a
      GroupNorm follows the sum (Eq. 23), which rescales the map.
    """

    def __init__(
        self,
        channels: int,
        embed_channels: int | None = None,
        heads: int = 4,
        gamma: float = 0.7,
        beta: float = 0.6,
        dropout: float = 0.1,
        residual: bool = False,
    ) -> None:
        super().__init__()
        embed = embed_channels or channels
        if embed % heads:
            raise ValueError(
                f"The number of attention channels, {embed}, must be a multiple of "
                f"the number of heads, {heads}."
            )
        self.heads, self.gamma, self.beta, self.dropout = heads, gamma, beta, dropout
        self.query = nn.Conv2d(channels, embed, 1)
        self.key = nn.Conv2d(channels, embed, 1)
        self.value = nn.Conv2d(channels, embed, 1)
        self.orientation = nn.Parameter(torch.randn(heads, 2) * 0.5)
        self.output = nn.Conv2d(embed, channels, 1)
        self.residual = residual
        self.norm = CellNorm(channels) if residual else GroupNorm(channels)
        for parameter in self.output.parameters() if residual else ():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor, foreground: Tensor | None = None) -> Tensor:
        """Return the map `x` (B, C, H, W) with the attention's result added.

        `foreground` holds probabilities (B, 1, h, w) at any resolution. Without it, there is no
        foreground bias.
        """
        if self.residual:
            return x + self._attended(self.norm(x), foreground)
        return self.norm(x + self._attended(x, foreground))  # Eq. 23

    def _attended(self, x: Tensor, foreground: Tensor | None) -> Tensor:
        height, width = map(int, x.shape[-2:])  # An export cannot cut chunks from symbolic sizes.
        q, k, v = (self._tokens(project(x)) for project in (self.query, self.key, self.value))
        q = q * q.shape[3] ** -0.5  # Eq. 14
        m = None
        if foreground is not None and self.beta:
            m = F.interpolate(foreground, (height, width), mode="bilinear").flatten(2).to(q.dtype)
        by_offset = self._orientation_bias(height, width)

        def attend(rows: range) -> Tensor:
            bias = _bias_of_rows(rows, by_offset.to(q.dtype))[None]
            chunk = slice(rows.start * width, rows.stop * width)
            if m is not None:
                of_query, of_key = m[..., chunk, None], 2 * m[:, :, None] - 1
                bias = bias.addcmul(of_query, of_key, value=self.beta)  # Eq. 18–19
            return attention(q[:, :, chunk], k, v, bias, self.dropout * self.training)  # Eq. 20–21

        is_plain_cpu = x.is_cpu and not torch.compiler.is_exporting()
        images, most = (len(x), _CPU_PAIRS) if is_plain_cpu else (1, _ACCELERATOR_PAIRS)
        pairs = images * (height * width) ** 2
        if is_plain_cpu and not self.training:
            most //= 16  # A single row's bias needs no copy, so only small maps gain from more.
        step = max(1, height * most // pairs)
        chunks = [range(height)[row : row + step] for row in range(0, height, step)]
        if pairs * q.element_size() > _KEPT_BYTES and torch.is_grad_enabled():
            parts = [checkpoint(attend, rows, use_reentrant=False) for rows in chunks]
        else:
            parts = [attend(rows) for rows in chunks]
        attended = torch.cat(parts, 2).transpose(1, 2).reshape(x.shape[0], height, width, -1)
        return self.output(attended.permute(0, 3, 1, 2))  # Eq. 22

    def _orientation_bias(self, height: int, width: int) -> Tensor:
        """Return the bias of Eq. 15–17 for each offset of a key from a query: (A, 2H − 1, 2W − 1).

        The middle entry is for a key in its query's cell. Keys below it and to its right come
        later.
        """
        u = _directions(height, width, self.orientation.device)
        return self.gamma * (self.orientation[..., None, None] * u).sum(1)

    def _tokens(self, projected: Tensor) -> Tensor:
        """Return a projected map (B, D, H, W) as each head's tokens (B, A, N, d) (Eq. 12–13)."""
        return projected.flatten(2).unflatten(1, (self.heads, -1)).transpose(2, 3).contiguous()


def attention(q: Tensor, k: Tensor, v: Tensor, bias: Tensor, dropout: float) -> Tensor:
    """Return softmax(q·kᵀ + bias)·v (B, A, n, d), with dropout on the weights (Eq. 20–21).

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


@shared(16)
def _directions(height: int, width: int, device: torch.device) -> Tensor:
    """Return the unit vector (2, 2H − 1, 2W − 1) of each offset between two cells (Eq. 15)."""
    dx, dy = (torch.arange(side - 1.0, -side, -1, device=device) for side in (width, height))
    offsets = torch.stack(torch.meshgrid(dx, dy, indexing="xy"))
    return offsets / (offsets.norm(dim=0) + 1e-6)


def _bias_of_rows(rows: range, by_offset: Tensor) -> Tensor:
    """Return the bias (A, n, N) between the queries of these rows and every key, from its table."""
    height, width = ((side + 1) // 2 for side in by_offset.shape[1:])
    reached = by_offset[:, height - rows.stop : 2 * height - 1 - rows.start]
    # Indexed by query column, row offset and key column. Each row of queries needs one slice of it.
    spread = reached.unfold(2, width, 1).transpose(1, 2).contiguous().flip(1).flatten(2)
    if not spread.is_cpu:  # One call saves launches on a GPU, but is three times slower on a CPU.
        return spread.unfold(2, height * width, width).transpose(1, 2).flip(1).flatten(1, 2)
    slices = [spread.narrow(2, top * width, height * width) for top in reversed(range(len(rows)))]
    return torch.cat(slices, 1) if len(slices) > 1 else slices[0]
