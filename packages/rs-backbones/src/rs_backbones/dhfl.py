"""DHFL, the stem of MRENet, which learns how many layers to use at each scale (Bayes R-CNN §4.2.1).

The image is shrunk 1, 2, 4 and 8 times. At each scale i, a predictor Pᵢ chooses a depth Kᵢ, and a
stack of that many convolutions gives features Fᵢ. A convolution G fuses the four at stride 4.

Shapes: B images of H × W pixels, K depths to choose from, C' channels at each scale.
"""

import torch
import torch.nn.functional as F
from timm.layers.norm import LayerNorm2d
from torch import Tensor, nn

SHRINKS = (1, 2, 4, 8)
"""The factors by which the image is shrunk for the four scales."""
STRIDE = 4
"""The stride of the stem's output, in pixels."""


class DepthPredictor(nn.Module):
    """The predictor Pᵢ, a small network that chooses one of K depths for each image.

    Training samples the choice by straight-through Gumbel-softmax, which lets the gradient reach
    the logits. Evaluation takes the most likely depth.
    """

    def __init__(self, in_channels: int, depths: int, hidden: int = 16) -> None:
        super().__init__()
        self.look = nn.Conv2d(in_channels, hidden, 5, stride=4, padding=2)
        self.logits = nn.Linear(hidden, depths)

    def forward(self, images: Tensor) -> Tensor:
        """Return a one-hot choice of depth (B, K) for images (B, in_channels, H, W)."""
        logits = self.logits(self.look(images).relu().mean((2, 3))).float()
        if self.training:
            return F.gumbel_softmax(logits, hard=True)
        return F.one_hot(logits.argmax(1), logits.shape[1])


class DynamicStem(nn.Module):
    """The stack of convolutions at one scale, with a depth that is chosen for each image.

    Every layer runs for every image, since the gradient of the choice compares all the depths.
    """

    def __init__(self, in_channels: int, channels: int, max_depth: int, stride: int) -> None:
        super().__init__()
        self.depth = DepthPredictor(in_channels, max_depth)
        self.first = nn.Conv2d(in_channels, channels, 3, stride, padding=1)
        self.deeper = nn.ModuleList(
            nn.Conv2d(channels, channels, 3, padding=1) for _ in range(max_depth - 1)
        )

    def forward(self, images: Tensor) -> Tensor:
        """Return Fᵢ (B, C', H / stride, W / stride): each image's features at its chosen depth."""
        y = self.first(images)
        choice = self.depth(images).to(y.dtype)[..., None, None, None]
        chosen = choice[:, 0] * y
        for depth, layer in enumerate(self.deeper, 1):
            y = y + layer(F.gelu(y))
            chosen = chosen + choice[:, depth] * y
        return chosen


class DHFLStem(nn.Module):
    """A stem that runs a `DynamicStem` at each of four scales and fuses their features.

    Arguments:

    - `in_channels` and `channels`: the channels of the images and of the output.
    - `scale_channels`: C'.
    - `max_depth`: K.
    - `stride`: the stride of each scale's first layer. A stride of 2 costs a quarter as much as 1.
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
        """Return one map (B, channels, ⌈H / 4⌉, ⌈W / 4⌉) for images (B, in_channels, H, W)."""
        height, width = (-(-side // STRIDE) for side in images.shape[2:])
        resized = []
        for shrink, stem in zip(SHRINKS, self.scales, strict=True):
            y = _resized(stem(_resized(images, 1, shrink)), shrink * self.stride, STRIDE)
            resized.append(y[..., :height, :width])
        return self.norm(self.fuse(F.gelu(torch.cat(resized, 1))))


def _resized(x: Tensor, stride: int, wanted: int) -> Tensor:
    """Return the map `x`, which has the given `stride`, resampled to the stride `wanted`."""
    if stride < wanted:
        return F.avg_pool2d(x, wanted // stride, ceil_mode=True)
    if stride > wanted:
        return F.interpolate(x, scale_factor=stride // wanted, mode="bilinear")
    return x
