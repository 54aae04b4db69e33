"""Any timm model with feature maps at several strides, as a detector's backbone."""

from collections.abc import Sequence
from typing import Any, Self

import timm
import torch
from torch import Tensor, nn


class WeightsUnavailableError(OSError):
    """Pretrained weights could be neither downloaded nor read."""


class TimmPyramid(nn.Module):
    """Maps normalised images (B, 3, H, W) to one map (B, Cᵢ, H/sᵢ, W/sᵢ) for each stride sᵢ.

    `pretrained` is True for timm's weights, False for none, or a weights file. `frozen_stages`
    counts as mmdetection does: n > 0 freezes the stem and the first n stages, up to stride
    2ⁿ⁺¹. `frozen_statistics` keeps BatchNorm's means and variances, which a few windows a step
    estimate badly; its scale and bias still train. `options` go to `timm.create_model`.
    """

    def __init__(
        self,
        name: str,
        strides: Sequence[int] = (4, 8, 16, 32),
        pretrained: bool | str = True,
        frozen_stages: int = 1,
        frozen_statistics: bool = True,
        **options: Any,
    ) -> None:
        super().__init__()
        self.body: Any = _create(name, strides, pretrained, options)
        self.strides = tuple(strides)
        self.channels: tuple[int, ...] = tuple(self.body.feature_info.channels())
        self.mean: tuple[float, ...] = tuple(self.body.pretrained_cfg["mean"])
        self.std: tuple[float, ...] = tuple(self.body.pretrained_cfg["std"])
        self.frozen_statistics = frozen_statistics
        if frozen_stages:
            self._freeze_up_to(2 ** (frozen_stages + 1))
        self.train()

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.body(images)
        if getattr(self.body, "output_fmt", None) == "NHWC":
            return [feature.permute(0, 3, 1, 2) for feature in maps]
        return list(maps)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d):
                frozen = module.affine and not module.weight.requires_grad
                module.train(mode and not (frozen or self.frozen_statistics))
        return self

    def _freeze_up_to(self, stride: int) -> None:
        """Families name their stages differently, so ask autograd what each map depends on."""
        if stride < self.strides[0]:
            return
        self.eval()
        side = self.body.pretrained_cfg["input_size"][-1]
        with torch.enable_grad():
            maps = self(torch.zeros(1, 3, side, side))
            early = sum(m.sum() for m, s in zip(maps, self.strides, strict=True) if s <= stride)
        parameters = [p for p in self.parameters() if p.requires_grad]
        gradients = torch.autograd.grad(early, parameters, allow_unused=True)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.requires_grad_(gradient is None)


def _create(
    name: str, strides: Sequence[int], pretrained: bool | str, options: dict[str, Any]
) -> nn.Module:
    # A hub or folder prefix would make a stored model reach outside its file when it loads.
    if ":" in name or not timm.is_model(name):
        raise ValueError(f"timm has no model called {name!r}; timm.list_models() gives the names")
    try:
        probe: Any = timm.create_model(name, features_only=True, **options)
    except RuntimeError as error:
        raise ValueError(f"timm cannot build {name!r} as a pyramid: {error}") from error
    offered = dict(zip(probe.feature_info.reduction(), probe.feature_info.out_indices, strict=True))
    if not set(strides) <= set(offered):
        raise ValueError(f"{name} has maps at strides {list(offered)}, not at {list(strides)}")
    if isinstance(pretrained, str):
        options = {**options, "pretrained_cfg_overlay": {"file": pretrained}}
    indices = [offered[stride] for stride in strides]
    try:
        return timm.create_model(
            name, pretrained=bool(pretrained), features_only=True, out_indices=indices, **options
        )
    except Exception as error:  # The same model was just built, so only its weights can fail.
        raise WeightsUnavailableError(f"cannot get the weights of {name}: {error}") from error
