"""Angle-aware multi-head attention: FGAA-FPN §3.3, Eq. 12–23.

Shapes: B images, A heads of d channels, N = H·W tokens, n queries in a band of whole rows.
"""

from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from rs_necks.attention import attention
from rs_necks.norm import GroupNorm

_BAND_PAIRS = 2**20  # of a query and a key, over the batch: what fits a CPU's cache
_ACCELERATOR_PAIRS = 2**23  # for each image, so that a larger batch takes no more launches
_KEPT_BYTES = 2**25  # of one head's weights; several tensors of that size wait for the gradient


class AAMHA(nn.Module):
    """Self-attention over a map (B, C, H, W), biased by direction (γ) and by foreground (β).

    Queries attend a band of rows at a time, so a large map needs no N×N tensor. In training, the
    bands of a large map are recomputed for the gradient. `embed_channels` is the paper's D, and C
    unless given.
    """

    def __init__(
        self,
        channels: int,
        embed_channels: int | None = None,
        heads: int = 4,
        gamma: float = 0.7,
        beta: float = 0.6,
        dropout: float = 0.1,
    ) -> None:
        super().__init__()
        embed = embed_channels or channels
        if embed % heads:
            raise ValueError(f"{embed} attention channels do not divide among {heads} heads")
        self.heads, self.gamma, self.beta, self.dropout = heads, gamma, beta, dropout
        self.query = nn.Conv2d(channels, embed, 1)
        self.key = nn.Conv2d(channels, embed, 1)
        self.value = nn.Conv2d(channels, embed, 1)
        self.orientation = nn.Parameter(torch.randn(heads, 2) * 0.5)
        self.output = nn.Conv2d(embed, channels, 1)
        self.norm = GroupNorm(channels)

    def forward(self, x: Tensor, foreground: Tensor | None = None) -> Tensor:
        """`foreground` holds probabilities (B, 1, h, w), at any resolution."""
        height, width = x.shape[-2:]
        q, k, v = (self._tokens(project(x)) for project in (self.query, self.key, self.value))
        q = q * q.shape[3] ** -0.5  # Eq. 14
        m = None
        if foreground is not None and self.beta:
            m = F.interpolate(foreground, (height, width), mode="bilinear").flatten(2).to(q.dtype)
        by_offset = self._orientation_bias(height, width)

        def attend(rows: range) -> Tensor:
            bias = _seen_from(rows, by_offset.to(q.dtype))[None]
            band = slice(rows.start * width, rows.stop * width)
            if m is not None:
                of_query, of_key = m[..., band, None], 2 * m[:, :, None] - 1
                bias = bias.addcmul(of_query, of_key, value=self.beta)  # Eq. 18–19
            return attention(q[:, :, band], k, v, bias, self.dropout * self.training)  # Eq. 20–21

        images, most = (len(x), _BAND_PAIRS) if x.is_cpu else (1, _ACCELERATOR_PAIRS)
        pairs = images * (height * width) ** 2
        if x.is_cpu and not self.training:
            most //= 16  # A single row's bias needs no copy, so only small maps gain from more.
        step = max(1, height * most // pairs)
        bands = [range(height)[row : row + step] for row in range(0, height, step)]
        if pairs * q.element_size() > _KEPT_BYTES and torch.is_grad_enabled():
            parts = [checkpoint(attend, rows, use_reentrant=False) for rows in bands]
        else:
            parts = [attend(rows) for rows in bands]
        attended = torch.cat(parts, 2).transpose(1, 2).reshape(len(x), height, width, -1)
        return self.norm(x + self.output(attended.permute(0, 3, 1, 2)))  # Eq. 22–23

    def _orientation_bias(self, height: int, width: int) -> Tensor:
        """Eq. 15–17 as a table (A, 2H − 1, 2W − 1), since they depend only on an offset.

        The middle entry is for a key at its query; keys below it and to its right come later.
        """
        u = _directions(height, width, self.orientation.device)
        return self.gamma * (self.orientation[..., None, None] * u).sum(1)

    def _tokens(self, projected: Tensor) -> Tensor:
        """Eq. 12–13: (B, D, H, W) to (B, A, N, d)."""
        return projected.flatten(2).unflatten(1, (self.heads, -1)).transpose(2, 3).contiguous()


@lru_cache(maxsize=16)
@torch.inference_mode(False)
def _directions(height: int, width: int, device: torch.device) -> Tensor:
    """Eq. 15: the unit vector (2, 2H − 1, 2W − 1) of each offset."""
    dx, dy = (torch.arange(side - 1.0, -side, -1, device=device) for side in (width, height))
    offsets = torch.stack(torch.meshgrid(dx, dy, indexing="xy"))
    return offsets / (offsets.norm(dim=0) + 1e-6)


def _seen_from(rows: range, by_offset: Tensor) -> Tensor:
    """The table's entries (A, n, N) for the queries of these rows, and every key."""
    height, width = ((side + 1) // 2 for side in by_offset.shape[1:])
    reached = by_offset[:, height - rows.stop : 2 * height - 1 - rows.start]
    # By the query's column, the offset in rows, and the key's column. A row sees a slice of that.
    spread = reached.unfold(2, width, 1).transpose(1, 2).contiguous().flip(1).flatten(2)
    if not spread.is_cpu:  # All the slices at once take fewer launches, but a CPU thrice as long.
        return spread.unfold(2, height * width, width).transpose(1, 2).flip(1).flatten(1, 2)
    seen = [spread.narrow(2, top * width, height * width) for top in reversed(range(len(rows)))]
    return torch.cat(seen, 1) if len(seen) > 1 else seen[0]
