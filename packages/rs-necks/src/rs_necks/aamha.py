"""Angle-aware multi-head attention: FGAA-FPN §3.3, Eq. 12–23.

Shapes: B images, A heads of d channels, N = H·W tokens, n queries in a band of whole rows.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from rs_necks.norm import GroupNorm

_TRAINING_BAND_PAIRS = 2**22


class AAMHA(nn.Module):
    """Self-attention over a map (B, C, H, W), biased by direction (γ) and by foreground (β).

    Queries attend a band at a time. At inference a band is one row, so no N×N tensor exists.
    In training, bands are as large as is cheap, and recomputed for the gradient if there are
    several. `embed_channels` is the paper's D, and C unless given.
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
        m = None
        if foreground is not None and self.beta:
            m = F.interpolate(foreground, (height, width), mode="bilinear").flatten(2).to(q.dtype)
        directions = _directions(height, width, q)

        def attend(rows: slice) -> Tensor:
            band = slice(rows.start * width, rows.stop * width)
            u = directions[:, rows].flip(4, 3).reshape(2, -1)
            bias = self.gamma * self.orientation @ u  # Eq. 16–17
            bias = bias.view(1, self.heads, -1, height * width)
            if m is not None:
                bias = bias + self.beta * m[..., band, None] * (2 * m[:, :, None] - 1)  # Eq. 18–19
            dropout = self.dropout if self.training else 0.0
            # Eq. 14, 20–21
            return F.scaled_dot_product_attention(q[:, :, band], k, v, bias, dropout)

        step = max(1, _TRAINING_BAND_PAIRS // (height * width * width)) if self.training else 1
        bands = [slice(row, row + step) for row in range(0, height, step)]
        if len(bands) > 1 and torch.is_grad_enabled():
            parts = [checkpoint(attend, rows, use_reentrant=False) for rows in bands]
        else:
            parts = [attend(rows) for rows in bands]
        attended = torch.cat(parts, 2).transpose(1, 2).reshape(len(x), height, width, -1)
        return self.norm(x + self.output(attended.permute(0, 3, 1, 2)))  # Eq. 22–23

    def _tokens(self, projected: Tensor) -> Tensor:
        """Eq. 12–13: (B, D, H, W) to (B, A, N, d)."""
        return projected.flatten(2).unflatten(1, (self.heads, -1)).transpose(2, 3).contiguous()


def _directions(height: int, width: int, like: Tensor) -> Tensor:
    """Eq. 15 as a view (2, H, W, H, W) of a small table, since u depends only on the offset.

    Entry [:, y, x, i, j] is for the query at (x, y) and the key at (W − 1 − j, H − 1 − i):
    a view cannot step backwards, so the keys come reversed.
    """
    dx, dy = (torch.arange(1.0 - side, side, device=like.device) for side in (width, height))
    offsets = torch.stack(torch.meshgrid(dx, dy, indexing="xy"))
    table = offsets / (offsets.norm(dim=0) + 1e-6)
    return table.to(like.dtype).unfold(1, height, 1).unfold(2, width, 1)
