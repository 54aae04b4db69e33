"""CSAM, the channel–spatial attention module of Bayes R-CNN (§4.2.1, Eq. 12–14)."""

from torch import Tensor, nn


class CSAM(nn.Module):
    """Scales a map (B, C, H, W) by a gate for each channel and a gate for each pixel.

    A pooled map is 1×1, so Eq. 12's convolutions of size 3 run along the channel axis.
    """

    def __init__(self, channels: int, reduction: int = 4) -> None:
        super().__init__()
        hidden = max(channels // reduction, 4)
        self.channel = nn.Sequential(
            nn.Conv1d(1, 1, 3, padding=1),
            nn.Linear(channels, hidden),
            nn.GELU(),
            nn.Linear(hidden, channels),
            nn.Conv1d(1, 1, 3, padding=1),
        )
        self.spatial = nn.Conv2d(1, 1, 1)
        # A maximum is positive, so a random weight would start some gates shut everywhere.
        nn.init.zeros_(self.spatial.weight)

    def forward(self, x: Tensor) -> Tensor:
        ca = self.channel(x.mean((2, 3))[:, None]).sigmoid()[:, 0, :, None, None]  # Eq. 12
        sa = self.spatial(x.amax(1, keepdim=True)).sigmoid()  # Eq. 13
        return x * ca * sa  # Eq. 14
