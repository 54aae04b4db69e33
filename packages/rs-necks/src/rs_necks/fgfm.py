"""Foreground-guided feature modulation: FGAA-FPN §3.2, Eq. 1–11."""

import math

import torch
from torch import Tensor, nn

from rs_necks.norm import GroupNorm


class Calibration(nn.Module):
    """Eq. 6, with k in ±10, b in ±0.4 and λ in (0, 1), each bounded smoothly.

    At λ = 0 neither k nor b has a gradient, and at k = 0 b has none. So λ starts small and k
    starts at 4, where the sigmoid's slope is the identity's.
    """

    def __init__(self) -> None:
        super().__init__()
        self.sharpness = nn.Parameter(torch.tensor(math.atanh(0.4)))
        self.shift = nn.Parameter(torch.tensor(0.0))
        self.strength = nn.Parameter(torch.tensor(-3.0))

    def forward(self, m: Tensor) -> Tensor:
        k, b, strength = (
            10 * self.sharpness.tanh(),
            0.4 * self.shift.tanh(),
            self.strength.sigmoid(),
        )
        return m + strength * (torch.sigmoid(k * (m - (0.5 + b))) - m)


class FGFM(nn.Module):
    """Maps features (B, C, H, W) to modulated features and foreground logits (B, 1, H, W).

    The foreground head is detached on both sides: only the foreground loss trains it, and that
    loss trains nothing else. `generator_channels` is C unless given.
    """

    def __init__(
        self,
        channels: int,
        head_channels: int = 64,
        generator_channels: int | None = None,
        alpha: float = 0.8,
    ) -> None:
        super().__init__()
        hidden = generator_channels or channels
        self.alpha = alpha
        self.head = nn.Sequential(
            nn.Conv2d(channels, head_channels, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(head_channels, 1, 3, padding=1),
        )
        self.calibration = Calibration()
        self.generator = nn.Sequential(
            nn.Conv2d(channels + 1, hidden, 3, padding=1),
            GroupNorm(hidden),
            nn.ReLU(inplace=True),
            nn.Conv2d(hidden, channels, 1),
        )

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.head(features.detach()).float()  # Eq. 2–3
        calibrated = self.calibration(logits.detach().sigmoid())  # Eq. 4, 6
        joined = _append_channel(features, calibrated.to(features.dtype))  # Eq. 7
        weights = self.generator(joined).sigmoid()  # Eq. 8–9
        return torch.addcmul(features, features, weights, value=self.alpha), logits  # Eq. 11


def _append_channel(features: Tensor, channel: Tensor) -> Tensor:
    """`cat` along channels. A one-channel map has no layout, and would undo channels-last."""
    if features.is_contiguous():
        return torch.cat([features, channel], 1)
    return torch.cat([features.movedim(1, -1), channel.movedim(1, -1)], -1).movedim(-1, 1)
