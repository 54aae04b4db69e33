"""Any timm model as a classifier of square images."""

from contextlib import suppress
from typing import Any

import timm
import torch
from torch import Tensor, nn

from rs_backbones.timm_models import check_name, create


class TimmClassifier(nn.Module):
    """Maps RGB images (B, 3, size, size), from 0 to 255, to logits (B, classes).

    `pretrained` is True for timm's weights, False for none, or a weights file.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, classes: int, size: int, pretrained: bool | str = True) -> None:
        super().__init__()
        options, features = _survey(name, size)
        self.backbone = create(name, pretrained, **options)
        self.head = nn.Linear(features, classes)
        nn.init.zeros_(self.head.weight)  # Random logits would shake pretrained features at first.
        for statistic in ("mean", "std"):
            values = torch.tensor(self.backbone.pretrained_cfg[statistic])
            self.register_buffer(statistic, 255 * values[:, None, None])

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.backbone((images - self.mean) / self.std)).float()


@torch.no_grad()
def _survey(name: str, size: int) -> tuple[dict[str, Any], int]:
    """The options that make the model take images of this size, and its number of features."""
    check_name(name)
    for options in ({"num_classes": 0, "img_size": size}, {"num_classes": 0}):
        try:
            with suppress(TypeError):  # Only transformers need the size, and others reject it.
                model = timm.create_model(name, **options).eval()  # type: ignore[arg-type]
                return options, model(torch.zeros(1, 3, size, size)).shape[1]
        except (AssertionError, RuntimeError) as error:
            raise ValueError(f"timm cannot run {name} at {size} px: {error}") from error
    raise ValueError(f"timm cannot build {name!r} as a classifier")
