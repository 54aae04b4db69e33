"""MRENet, the backbone of Bayes R-CNN (§4.2.1, Figure 5), and its two models for timm.

The DHFL stem and four stages of multi-kernel blocks give maps at strides 4, 8, 16 and 32.
`TimmPyramid("mrenet", pretrained=False)` returns those maps, and `timm.create_model("mrenet")` is a
classifier.

Shapes: B images, C channels, H × W pixels or cells.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.layers.classifier import NormMlpClassifierHead
from timm.layers.norm import LayerNorm2d
from timm.models import build_model_with_cfg, generate_default_cfgs, register_model
from torch import Tensor, nn

from rs_backbones.csam import CSAM
from rs_backbones.dhfl import STRIDE, DHFLStem

MRENETS = ("mrenet", "mrenet_tiny")
"""The names of the MRENet models in timm."""
_KERNELS = (1, 3, 5, 7)


def starts_from_scratch(name: str, pretrained: bool | str) -> bool:
    """Return whether a backbone with this name and `pretrained` setting has random weights.

    MRENet has no published weights, so it is pretrained only if `pretrained` names a file.
    """
    return pretrained is False or (pretrained is True and name in MRENETS)


class MultiKernelBlock(nn.Module):
    """MRENet's residual block (Figure 5): attention, four kernel sizes side by side, and an MLP."""

    def __init__(self, channels: int, mlp_ratio: int = 4) -> None:
        super().__init__()
        inner = channels // 2
        self.norm = LayerNorm2d(channels)
        self.attention = nn.Sequential(
            nn.Conv2d(channels, inner, 1),
            nn.GELU(),
            nn.Conv2d(inner, inner, 3, padding=1),
            nn.GELU(),
            CSAM(inner),
            nn.Conv2d(inner, inner, 1),
        )
        self.join_input = nn.Conv2d(inner + channels, channels, 1)
        self.kernels = nn.ModuleList(
            nn.Conv2d(channels, channels, size, padding=size // 2, groups=channels, bias=False)
            for size in _KERNELS
        )
        self.join_kernels = nn.Conv2d(len(_KERNELS) * channels, channels, 1)
        self.mlp = nn.Sequential(
            LayerNorm2d(channels),
            nn.Conv2d(channels, mlp_ratio * channels, 1),
            nn.GELU(),
            nn.Conv2d(mlp_ratio * channels, channels, 1),
        )
        self.join_attention = nn.Conv2d(channels + inner, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        """Return the block's output (B, C, H, W) for a map of the same shape."""
        normed = self.norm(x)
        attended = self.attention(normed)
        joined = F.gelu(self.join_input(torch.cat([attended, normed], 1)))
        mixed = self.join_kernels(torch.cat([conv(joined) for conv in self.kernels], 1))
        return x + self.join_attention(torch.cat([self.mlp(mixed), attended], 1))


class MRENet(nn.Module):
    """The DHFL stem and four stages, at strides 4, 8, 16 and 32, with timm's classifier interface.

    Every normalisation is over the channels of one cell, so an image's result never depends on the
    rest of its batch, even in training.

    Arguments:

    - `in_chans`, `num_classes`, `global_pool` and `drop_rate`: as for any timm model.
    - `widths` and `depths`: the channels and the number of blocks of each stage.
    - `mlp_ratio`: how many times wider a block's MLP is than the block.
    - `stem_channels`, `stem_depth` and `stem_stride`: the `scale_channels`, `max_depth` and
      `stride` of the `DHFLStem`.
    """

    def __init__(
        self,
        in_chans: int = 3,
        num_classes: int = 1000,
        global_pool: str = "avg",
        drop_rate: float = 0,
        widths: Sequence[int] = (72, 144, 288, 576),
        depths: Sequence[int] = (3, 3, 9, 3),
        mlp_ratio: int = 4,
        stem_channels: int = 32,
        stem_depth: int = 4,
        stem_stride: int = 1,
    ) -> None:
        super().__init__()
        self.num_classes, self.num_features = num_classes, widths[-1]
        self.head_hidden_size = widths[-1]
        self.stem = DHFLStem(in_chans, widths[0], stem_channels, stem_depth, stem_stride)
        self.feature_info: list[dict[str, Any]] = []
        for n, (width, depth) in enumerate(zip(widths, depths, strict=True)):
            stage = nn.Sequential()
            if n:
                stage.append(LayerNorm2d(widths[n - 1]))
                stage.append(nn.Conv2d(widths[n - 1], width, 3, stride=2, padding=1))
            stage.extend(MultiKernelBlock(width, mlp_ratio) for _ in range(depth))
            # As direct children, stages keep their weights' names under `features_only`.
            self.add_module(name := f"stage{n + 1}", stage)
            self.feature_info.append({"num_chs": width, "reduction": STRIDE << n, "module": name})
        self.head = NormMlpClassifierHead(widths[-1], num_classes, None, global_pool, drop_rate)
        self.apply(_initialise)

    def forward(self, images: Tensor) -> Tensor:
        """Return logits (B, num_classes) for normalised images (B, in_chans, H, W)."""
        return self.forward_head(self.forward_features(images))

    def forward_features(self, images: Tensor) -> Tensor:
        """Return the last stage's map (B, C, H / 32, W / 32) for images (B, in_chans, H, W)."""
        x = self.stem(images)
        for stage in self.feature_info:
            x = self.get_submodule(stage["module"])(x)
        return x

    def forward_head(self, x: Tensor, pre_logits: bool = False) -> Tensor:
        """Return logits (B, num_classes) for the last map, or with `pre_logits` features (B, C)."""
        return self.head(x, pre_logits=pre_logits)

    def get_classifier(self) -> nn.Module:
        """Return the last linear layer."""
        return self.head.fc

    def reset_classifier(self, num_classes: int, global_pool: str | None = None) -> None:
        """Replace the last linear layer by a new one for `num_classes` classes."""
        self.num_classes = num_classes
        self.head.reset(num_classes, global_pool)


def _initialise(module: nn.Module) -> None:
    """Initialise convolutions to keep their input's variance, and blocks near the identity."""
    if isinstance(module, nn.Conv2d):
        nn.init.kaiming_normal_(module.weight, nonlinearity="linear")
        if module.bias is not None:
            nn.init.zeros_(module.bias)
    elif isinstance(module, CSAM):
        nn.init.zeros_(module.spatial.weight)
    elif isinstance(module, MultiKernelBlock):
        module.join_attention.weight.data *= 0.3


default_cfgs = generate_default_cfgs(
    {
        f"{name}.untrained": {
            "mean": IMAGENET_DEFAULT_MEAN,
            "std": IMAGENET_DEFAULT_STD,
            "pool_size": (7, 7),
            "classifier": "head.fc",
        }
        for name in MRENETS
    }
)


def _create(name: str, pretrained: bool, **options: Any) -> MRENet:
    stages = {"out_indices": (0, 1, 2, 3)}
    return build_model_with_cfg(MRENet, name, pretrained, feature_cfg=stages, **options)


@register_model
def mrenet(pretrained: bool = False, **options: Any) -> MRENet:
    """Return MRENet with the paper's depths, and widths that match its parameter count."""
    return _create("mrenet", pretrained, **options)


@register_model
def mrenet_tiny(pretrained: bool = False, **options: Any) -> MRENet:
    """Return an MRENet that is shallow and narrow enough to train on a CPU."""
    sizes = {"widths": (32, 64, 128, 256), "depths": (1, 1, 3, 1), "mlp_ratio": 2}
    stem = {"stem_channels": 16, "stem_depth": 3, "stem_stride": 2}
    return _create("mrenet_tiny", pretrained, **(sizes | stem | options))
