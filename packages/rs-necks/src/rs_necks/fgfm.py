"""Foreground-guided feature modulation: FGAA-FPN §3.2, Eq. 1–11."""

import math

import torch
import torch.nn.functional as F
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


class WeightGenerator(nn.ModuleList):
    """Eq. 7–9: weights (B, C, H, W) from features and their foreground map (B, 1, H, W)."""

    def __init__(self, channels: int, hidden: int) -> None:
        first, last = nn.Conv2d(channels + 1, hidden, 3, padding=1), nn.Conv2d(hidden, channels, 1)
        super().__init__([first, GroupNorm(hidden), nn.ReLU(inplace=True), last])

    def forward(self, features: Tensor, m: Tensor) -> Tensor:
        first, norm, relu, last = self
        return last(relu(norm(_convolve_joined(first, features, m)))).sigmoid_()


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
        self.alpha = alpha
        self.head = nn.Sequential(
            nn.Conv2d(channels, head_channels, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(head_channels, 1, 3, padding=1),
        )
        self.calibration = Calibration()
        self.generator = WeightGenerator(channels, generator_channels or channels)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.head(features.detach()).float()  # Eq. 2–3
        calibrated = self.calibration(logits.detach().sigmoid())  # Eq. 4, 6
        weights = self.generator(features, calibrated)
        return torch.addcmul(features, features, weights, value=self.alpha), logits  # Eq. 11


def _convolve_joined(conv: nn.Module, features: Tensor, m: Tensor) -> Tensor:
    if type(conv) is not nn.Conv2d:  # A Bayesian layer has to draw its own weights.
        return conv(torch.cat([features, m.to(features.dtype)], 1))
    # Joining would copy all the features, to a width that convolves slowly. And one channel has
    # no layout, so m's nine shifts go through a matrix product.
    of_features, of_m = conv.weight.split([features.shape[1], 1], 1)
    # The images go in as channels, since a GPU unfolds a batch one image at a time.
    shifts = F.unfold(m.transpose(0, 1), 3, padding=1).view(len(m), 9, *m.shape[2:]).movedim(1, 3)
    share = F.linear(shifts, of_m.flatten(1)).movedim(3, 1)
    return F.conv2d(features, of_features, conv.bias, padding=1).add_(share)
