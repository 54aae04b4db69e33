"""FGFM, the foreground-guided feature modulation of FGAA-FPN (§3.2, Eq. 1–11).

A small head predicts each cell's probability m of being foreground (Eq. 1–5). That map is
calibrated (Eq. 6), and turned with the features into weights (Eq. 7–9) that amplify the features
(Eq. 10–11).

Shapes: B images, C channels, H × W cells.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rs_necks.norm import GroupNorm


class Calibration(nn.Module):
    """A learned curve that sharpens foreground probabilities (Eq. 6).

    It computes m + λ·(sigmoid(k·(m − 0.5 − b)) − m). The parameters `sharpness`, `shift` and
    `strength` give k within ±10, b within ±0.4 and λ between 0 and 1, each through a smooth bound.

    At λ = 0 neither k nor b has a gradient, and at k = 0 b has none. So λ starts small, and k
    starts at 4, where the sigmoid's slope is 1.
    """

    def __init__(self) -> None:
        super().__init__()
        self.sharpness = nn.Parameter(torch.tensor(math.atanh(0.4)))
        self.shift = nn.Parameter(torch.tensor(0.0))
        self.strength = nn.Parameter(torch.tensor(-3.0))

    def forward(self, m: Tensor) -> Tensor:
        """Return the calibrated probabilities, in the shape of the probabilities `m`."""
        k, b, strength = (
            10 * self.sharpness.tanh(),
            0.4 * self.shift.tanh(),
            self.strength.sigmoid(),
        )
        return m + strength * (torch.sigmoid(k * (m - (0.5 + b))) - m)


class WeightGenerator(nn.ModuleList):
    """Two convolutions that turn features and their foreground map into weights (Eq. 7–9)."""

    def __init__(self, channels: int, hidden: int, residual: bool = False) -> None:
        first, last = nn.Conv2d(channels + 1, hidden, 3, padding=1), nn.Conv2d(hidden, channels, 1)
        norm = nn.Identity() if residual else GroupNorm(hidden)
        super().__init__([first, norm, nn.ReLU(inplace=True), last])
        self.residual = residual
        for parameter in last.parameters() if residual else ():
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor, m: Tensor) -> Tensor:
        """Return weights (B, C, H, W) for features and their map `m` (B, 1, H, W).

        They run from 0 to 1, or in the residual form from −1 to 1.
        """
        first, norm, relu, last = self
        logits = last(relu(norm(_convolve_joined(first, features, m))))
        return logits.tanh_() if self.residual else logits.sigmoid_()


class FGFM(nn.Module):
    """A module that predicts where the foreground is, and amplifies the features accordingly.

    The foreground head's output is detached, so only the foreground loss trains it.

    Arguments:

    - `channels`: C.
    - `head_channels`: the width of the foreground head's hidden layer.
    - `generator_channels`: the width of the weight generator's hidden layer. The default is C.
    - `alpha`: α, the strength of the modulation. The output is features × (1 + α × weights).
    - `residual`: whether the weights run from −1 to 1 and start at 0, so that the module starts by
      changing nothing. The generator then has no GroupNorm, which would tie each cell's weights to
      the rest of the window.
    - `guide_features`: whether the foreground loss also trains the layers that made the features.
    """

    def __init__(
        self,
        channels: int,
        head_channels: int = 64,
        generator_channels: int | None = None,
        alpha: float = 0.8,
        residual: bool = False,
        guide_features: bool = False,
    ) -> None:
        super().__init__()
        self.alpha, self.guide_features = alpha, guide_features
        self.head = nn.Sequential(
            nn.Conv2d(channels, head_channels, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(head_channels, 1, 3, padding=1),
        )
        self.calibration = Calibration()
        self.generator = WeightGenerator(channels, generator_channels or channels, residual)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the modulated features (B, C, H, W) and the foreground logits (B, 1, H, W)."""
        seen = features if self.guide_features else features.detach()
        logits = self.head(seen).float()  # Eq. 2–3
        calibrated = self.calibration(logits.detach().sigmoid())  # Eq. 4, 6
        weights = self.generator(features, calibrated)
        return torch.addcmul(features, features, weights, value=self.alpha), logits  # Eq. 11


def _convolve_joined(conv: nn.Module, features: Tensor, m: Tensor) -> Tensor:
    """Return the 3×3 convolution `conv` of the features with `m` as one more channel."""
    # A Bayesian layer must be called, to draw its weights.
    if type(conv) is not nn.Conv2d or torch.compiler.is_exporting():
        return conv(torch.cat([features, m.to(features.dtype)], 1))
    # Concatenating would copy all the features, to an odd width that convolves slowly. So m is
    # convolved separately, as a matrix product of its nine shifts, which keeps channels last.
    of_features, of_m = conv.weight.split([features.shape[1], 1], 1)
    # The images go in as channels, since a GPU unfolds a batch one image at a time.
    shifts = F.unfold(m.transpose(0, 1), 3, padding=1).view(len(m), 9, *m.shape[2:]).movedim(1, 3)
    share = F.linear(shifts, of_m.flatten(1)).movedim(3, 1)
    return F.conv2d(features, of_features, conv.bias, padding=1).add_(share)
