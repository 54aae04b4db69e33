"""DHFL, MRENet's stem, which learns how deep to look at each of four scales (§4.2.1).

Shapes: B images, K depths to choose from, C' channels at each scale.
"""

import torch
import torch.nn.functional as F
from timm.layers.norm import LayerNorm2d
from torch import Tensor, nn

SHRINKS = (1, 2, 4, 8)
STRIDE = 4


class DepthPredictor(nn.Module):
    """Pᵢ: a one-hot choice (B, K) for each image.

    Training samples it by straight-through Gumbel-softmax, which lets the loss reach the logits.
    Evaluation takes the likeliest depth.
    """

    def __init__(self, in_channels: int, depths: int, hidden: int = 16) -> None:
        super().__init__()
        self.look = nn.Conv2d(in_channels, hidden, 5, stride=4, padding=2)
        self.logits = nn.Linear(hidden, depths)

    def forward(self, images: Tensor) -> Tensor:
        logits = self.logits(self.look(images).relu().mean((2, 3))).float()
        if self.training:
            return F.gumbel_softmax(logits, hard=True)
        return F.one_hot(logits.argmax(1), logits.shape[1])


class DynamicStem(nn.Module):
    """Fᵢ: for each image, the output (B, C', H / stride, W / stride) of its first Kᵢ layers.

    Every layer runs, since the choice's gradient compares all depths.
    """

    def __init__(self, in_channels: int, channels: int, max_depth: int, stride: int) -> None:
        super().__init__()
        self.depth = DepthPredictor(in_channels, max_depth)
        self.first = nn.Conv2d(in_channels, channels, 3, stride, padding=1)
        self.deeper = nn.ModuleList(
            nn.Conv2d(channels, channels, 3, padding=1) for _ in range(max_depth - 1)
        )

    def forward(self, images: Tensor) -> Tensor:
        y = self.first(images)
        choice = self.depth(images).to(y.dtype)[..., None, None, None]
        chosen = choice[:, 0] * y
        for depth, layer in enumerate(self.deeper, 1):
            y = y + layer(F.gelu(y))
            chosen = chosen + choice[:, depth] * y
        return chosen


class DHFLStem(nn.Module):
    """From images (B, 3, H, W) to one map (B, channels, ⌈H / 4⌉, ⌈W / 4⌉).

    `stride` 2 halves each scale in its first layer, which costs a quarter as much.
    """

    def __init__(
        self,
        in_channels: int,
        channels: int,
        scale_channels: int = 32,
        max_depth: int = 4,
        stride: int = 1,
    ) -> None:
        super().__init__()
        self.stride = stride
        self.scales = nn.ModuleList(
            DynamicStem(in_channels, scale_channels, max_depth, stride) for _ in SHRINKS
        )
        self.fuse = nn.Conv2d(len(SHRINKS) * scale_channels, channels, 3, padding=1)  # G
        self.norm = LayerNorm2d(channels)

    def forward(self, images: Tensor) -> Tensor:
        height, width = (-(-side // STRIDE) for side in images.shape[2:])
        resized = []
        for shrink, stem in zip(SHRINKS, self.scales, strict=True):
            y = _resized(stem(_resized(images, 1, shrink)), shrink * self.stride, STRIDE)
            resized.append(y[..., :height, :width])
        return self.norm(self.fuse(F.gelu(torch.cat(resized, 1))))


def _resized(x: Tensor, stride: int, wanted: int) -> Tensor:
    if stride < wanted:
        return F.avg_pool2d(x, wanted // stride, ceil_mode=True)
    if stride > wanted:
        return F.interpolate(x, scale_factor=stride // wanted, mode="bilinear")
    return x
