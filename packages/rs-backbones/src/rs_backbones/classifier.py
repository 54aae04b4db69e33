"""A classifier of square images, made of any timm model and a new linear head.

Shapes: B images.
"""

from contextlib import suppress
from typing import Any

import timm
import torch
from torch import Tensor, nn

from rs_backbones.timm_models import check_name, create


class TimmClassifier(nn.Module):
    """A timm model with a new linear head, which classifies RGB images of one size.

    Arguments:

    - `name`: the model's name in timm.
    - `classes`: the number of classes.
    - `size`: the side of an image, in pixels.
    - `pretrained`: True for timm's weights, False for random ones, or the path of a weights file.

    Attributes:

    - `backbone` and `head`: the timm model without its classifier, and the new linear layer.
    - `mean` and `std` (3, 1, 1): the normalisation that `forward` applies, on a scale of 0 to 255.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, classes: int, size: int, pretrained: bool | str = True) -> None:
        super().__init__()
        options, features = _probe(name, size)
        self.backbone = create(name, pretrained, **options)
        self.head = nn.Linear(features, classes)
        # The gradients from a random head would disturb pretrained features in the first steps.
        nn.init.zeros_(self.head.weight)
        for statistic in ("mean", "std"):
            values = torch.tensor(self.backbone.pretrained_cfg[statistic])
            self.register_buffer(statistic, 255 * values[:, None, None])

    def forward(self, images: Tensor) -> Tensor:
        """Return logits (B, classes) for RGB images (B, 3, size, size) with values up to 255."""
        return self.head(self.backbone((images - self.mean) / self.std)).float()


@torch.no_grad()
def _probe(name: str, size: int) -> tuple[dict[str, Any], int]:
    """Return the timm options that make the model take this image size, and its feature count."""
    check_name(name)
    for options in ({"num_classes": 0, "img_size": size}, {"num_classes": 0}):
        try:
            with suppress(TypeError):  # Only transformers need the size, and others reject it.
                model = timm.create_model(name, **options).eval()  # type: ignore[arg-type]
                return options, model(torch.zeros(1, 3, size, size)).shape[1]
        except (AssertionError, RuntimeError) as error:
            raise ValueError(
                f"timm cannot run {name} on images of {size} px ({error}). "
                "Choose another size or another model."
            ) from error
    raise ValueError(f"timm cannot build {name!r} as a classifier. Choose another model.")
