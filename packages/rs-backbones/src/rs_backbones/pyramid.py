"""Any timm model as a detector's backbone."""

import math
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rs_backbones.timm_models import check_name, create

# Transformers take images of any size only when asked, each family in its own words.
_ANY_SIZE: tuple[dict[str, Any], ...] = (
    {"dynamic_img_size": True, "dynamic_img_pad": True},
    {"strict_img_size": False},
    {},
)
_PROBE_SIZE = 96, 160


class TimmPyramid(nn.Module):
    """Maps normalised images (B, 3, H, W) to one map (B, Cᵢ, H/sᵢ, W/sᵢ) for each stride sᵢ.

    A stride that the model lacks, as a plain ViT does, is resampled from its nearest one.
    `pretrained` is True for timm's weights, False for none, or a weights file. `frozen_stages`
    counts as mmdetection does: n > 0 freezes the stem and the first n stages, up to stride
    2ⁿ⁺¹. `frozen_statistics` keeps BatchNorm's means and variances, which a few windows a step
    estimate badly; its scale and bias still train.

    A model whose maps do not lie on the grid of their strides, as with unpadded convolutions, is
    refused. `allow_offset` makes that a warning, for weights that were trained on such maps.
    """

    @torch.inference_mode(False)  # Which also turns gradients on: `_freeze` needs them.
    def __init__(
        self,
        name: str,
        strides: Sequence[int] = (4, 8, 16, 32),
        pretrained: bool | str = True,
        frozen_stages: int = 1,
        frozen_statistics: bool = True,
        allow_offset: bool = False,
    ) -> None:
        super().__init__()
        if not strides or min(strides) < 1 or list(strides) != sorted(set(strides)):
            raise ValueError(f"strides must be positive and rising, not {list(strides)}")
        self.strides, self.frozen_statistics = tuple(strides), frozen_statistics
        offered, options = _survey(name)
        self.sources = [min(offered, key=lambda own: abs(math.log(own / s))) for s in strides]
        self.own_strides = [own for own in offered if own <= self.sources[-1]]
        indices = [offered[own] for own in self.own_strides]
        self.body = create(name, pretrained, features_only=True, out_indices=indices, **options)
        widths = dict(zip(self.own_strides, self.body.feature_info.channels(), strict=True))
        self.channels: tuple[int, ...] = tuple(widths[source] for source in self.sources)
        self.mean: tuple[float, ...] = tuple(self.body.pretrained_cfg["mean"])
        self.std: tuple[float, ...] = tuple(self.body.pretrained_cfg["std"])

        try:
            maps = self.eval()._own_maps(torch.zeros(1, 3, *_PROBE_SIZE))
        except (AssertionError, RuntimeError) as error:
            raise ValueError(f"{name} takes images of only one size, so choose another") from error
        if fault := self._offset(maps):
            message = f"{name} gives maps that are offset from the image ({fault})"
            if not allow_offset:
                raise ValueError(f"{message}, so choose another")
            warnings.warn(f"{message}. Another backbone would place boxes better.", stacklevel=1)
        if frozen_stages:
            self._freeze([m for own, m in maps.items() if own <= 2 ** (frozen_stages + 1)])
        self.train()

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self._own_maps(images)
        return [
            maps[source]
            if source == stride
            else F.interpolate(
                maps[source], [-(-n // stride) for n in images.shape[2:]], mode="bilinear"
            )
            for source, stride in zip(self.sources, self.strides, strict=True)
        ]

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d):
                frozen = module.affine and not module.weight.requires_grad
                module.train(mode and not (frozen or self.frozen_statistics))
        return self

    def _own_maps(self, images: Tensor) -> dict[int, Tensor]:
        maps = self.body(images)
        if getattr(self.body, "output_fmt", None) == "NHWC":
            maps = [feature.permute(0, 3, 1, 2) for feature in maps]
        return dict(zip(self.own_strides, maps, strict=True))

    def _offset(self, maps: dict[int, Tensor]) -> str | None:
        """Describes the first of the probe's maps that has lost or gained a whole cell."""
        for source, stride in zip(self.sources, self.strides, strict=True):
            for cells, pixels in zip(maps[source].shape[2:], _PROBE_SIZE, strict=True):
                extra = cells - pixels / source
                # Resampling mends a map that was stretched, but not one that has lost its border.
                if extra <= -1 or (extra >= 1 and source == stride):
                    return f"{pixels} pixels become {cells} cells at stride {source}"
        return None

    def _freeze(self, maps: list[Tensor]) -> None:
        """Families name their stages differently, so ask autograd what these maps depend on."""
        if maps:
            parameters = [p for p in self.parameters() if p.requires_grad]
            gradients = torch.autograd.grad([m.sum() for m in maps], parameters, allow_unused=True)
            for parameter, gradient in zip(parameters, gradients, strict=True):
                parameter.requires_grad_(gradient is None)


def _survey(name: str) -> tuple[dict[int, int], dict[str, Any]]:
    """The index of the model's last map at each stride, and the options that free its size."""
    check_name(name)
    for options in _ANY_SIZE:
        try:
            with suppress(TypeError):
                model: Any = timm.create_model(name, features_only=True, **options)
                stages = model.feature_info
                return dict(zip(stages.reduction(), stages.out_indices, strict=True)), options
        except RuntimeError as error:
            raise ValueError(f"timm cannot build {name!r} as a pyramid: {error}") from error
    raise ValueError(f"timm cannot build {name!r} as a pyramid")
