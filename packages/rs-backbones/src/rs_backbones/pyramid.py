"""A detector's backbone, made of any timm model.

Shapes: B images of H × W pixels. Map i has Cᵢ channels and a stride of sᵢ pixels.
"""

import math
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rs_backbones.depthwise import speed_up_depthwise
from rs_backbones.timm_models import check_name, create

# Transformers take images of any size only with an option, whose name differs by family.
_ANY_SIZE: tuple[dict[str, Any], ...] = (
    {"dynamic_img_size": True, "dynamic_img_pad": True},
    {"strict_img_size": False},
    {},
)
_PROBE_SIZE = 96, 160


class TimmPyramid(nn.Module):
    """A timm model that returns one feature map for each of the chosen strides.

    Arguments:

    - `name`: the model's name in timm, such as "resnet50.tv_in1k".
    - `strides`: the strides of the maps, in rising order. A stride that the model lacks, as a plain
      ViT lacks most, is resampled from the nearest one that it has.
    - `pretrained`: True for timm's weights, False for random ones, or the path of a weights file.
    - `frozen_stages`: as in mmdetection, n > 0 freezes the stem and the first n stages, which reach
      stride 2ⁿ⁺¹. 0 freezes nothing.
    - `frozen_statistics`: whether BatchNorm keeps its means and variances in training, since a few
      windows a step estimate them badly. Its scale and bias still train.
    - `allow_offset`: whether to accept, with a warning, a model whose maps are offset from the
      image, as unpadded convolutions make them. It is for weights that were trained on such maps.
    - `normalise`: whether each cell of each map is brought to mean 0 and variance 1 over its
      channels. The maps of some models, such as ConvNeXt, differ in scale by a factor of 100.

    Attributes:

    - `strides`: each map's stride sᵢ, in pixels.
    - `channels`: each map's number of channels Cᵢ. A neck takes these as its `in_channels`.
    - `mean` and `std`: three numbers each, for red, green and blue from 0 to 1. The caller
      normalises images as `(images - mean) / std`.
    - `body`: the timm model.

    Raises `ValueError` for an unknown name, and for a model that takes only one image size or gives
    offset maps. Raises `WeightsUnavailableError` if the weights cannot be loaded.
    """

    @torch.inference_mode(False)  # This also turns gradients on, which `_freeze` needs.
    def __init__(
        self,
        name: str,
        strides: Sequence[int] = (4, 8, 16, 32),
        pretrained: bool | str = True,
        frozen_stages: int = 1,
        frozen_statistics: bool = True,
        allow_offset: bool = False,
        normalise: bool = False,
    ) -> None:
        super().__init__()
        if not strides or min(strides) < 1 or list(strides) != sorted(set(strides)):
            raise ValueError(f"The strides must be positive and rising, not {list(strides)}.")
        self.strides, self.frozen_statistics = tuple(strides), frozen_statistics
        self.normalise = normalise
        offered, options = _probe(name)
        self.sources = [min(offered, key=lambda near: abs(math.log(near / s))) for s in strides]
        self.body_strides = [stride for stride in offered if stride <= self.sources[-1]]
        indices = [offered[stride] for stride in self.body_strides]
        self.body = create(name, pretrained, features_only=True, out_indices=indices, **options)
        speed_up_depthwise(self.body)
        widths = dict(zip(self.body_strides, self.body.feature_info.channels(), strict=True))
        self.channels: tuple[int, ...] = tuple(widths[source] for source in self.sources)
        self.mean: tuple[float, ...] = tuple(self.body.pretrained_cfg["mean"])
        self.std: tuple[float, ...] = tuple(self.body.pretrained_cfg["std"])

        try:
            maps = self.eval()._body_maps(torch.zeros(1, 3, *_PROBE_SIZE))
        except (AssertionError, RuntimeError) as error:
            raise ValueError(
                f"{name} takes images of only one size. Choose another backbone."
            ) from error
        if fault := self._offset(maps):
            message = f"{name} gives maps that are offset from the image ({fault})"
            if not allow_offset:
                raise ValueError(f"{message}. Choose another backbone.")
            warnings.warn(f"{message}. Another backbone would place boxes better.", stacklevel=1)
        if frozen_stages:
            self._freeze([m for stride, m in maps.items() if stride <= 2 ** (frozen_stages + 1)])
        self.train()

    def forward(self, images: Tensor) -> list[Tensor]:
        """Return maps (B, Cᵢ, H / sᵢ, W / sᵢ), finest first, for normalised images (B, 3, H, W)."""
        maps = self._body_maps(images)
        if self.normalise:
            maps = {source: _normalised(maps[source]) for source in self.sources}
        return [
            maps[source]
            if source == stride
            else F.interpolate(
                maps[source], [-(-n // stride) for n in images.shape[2:]], mode="bilinear"
            )
            for source, stride in zip(self.sources, self.strides, strict=True)
        ]

    def train(self, mode: bool = True) -> Self:
        """Set the training mode, but leave BatchNorm in evaluation mode where it is frozen."""
        super().train(mode)
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d):
                frozen = module.affine and not module.weight.requires_grad
                module.train(mode and not (frozen or self.frozen_statistics))
        return self

    def _body_maps(self, images: Tensor) -> dict[int, Tensor]:
        """Return the timm model's maps (B, C, H, W) by stride, before any resampling."""
        maps = self.body(images)
        if getattr(self.body, "output_fmt", None) == "NHWC":
            maps = [feature.permute(0, 3, 1, 2) for feature in maps]
        return dict(zip(self.body_strides, maps, strict=True))

    def _offset(self, maps: dict[int, Tensor]) -> str | None:
        """Describe the first map of the probe image that has lost or gained a cell, if any has."""
        for source, stride in zip(self.sources, self.strides, strict=True):
            for cells, pixels in zip(maps[source].shape[2:], _PROBE_SIZE, strict=True):
                extra = cells - pixels / source
                # Resampling corrects a map with too many cells, but not one that lost its border.
                if extra <= -1 or (extra >= 1 and source == stride):
                    return f"{pixels} pixels become {cells} cells at stride {source}"
        return None

    def _freeze(self, maps: list[Tensor]) -> None:
        """Freeze every parameter that these maps depend on.

        Model families name their stages differently, so autograd finds the parameters.
        """
        if maps:
            parameters = [p for p in self.parameters() if p.requires_grad]
            gradients = torch.autograd.grad([m.sum() for m in maps], parameters, allow_unused=True)
            for parameter, gradient in zip(parameters, gradients, strict=True):
                parameter.requires_grad_(gradient is None)


def _normalised(x: Tensor) -> Tensor:
    return F.layer_norm(x.movedim(1, 3), x.shape[1:2]).movedim(3, 1)


def _probe(name: str) -> tuple[dict[int, int], dict[str, Any]]:
    """Return the index of the model's last map at each stride, and its options for any size."""
    check_name(name)
    for options in _ANY_SIZE:
        try:
            with suppress(TypeError):
                model: Any = timm.create_model(name, features_only=True, **options)
                stages = model.feature_info
                return dict(zip(stages.reduction(), stages.out_indices, strict=True)), options
        except RuntimeError as error:
            raise ValueError(
                f"timm cannot get feature maps from {name!r} ({error}). Choose another backbone."
            ) from error
    raise ValueError(f"timm cannot get feature maps from {name!r}. Choose another backbone.")
