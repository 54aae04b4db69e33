"""torchvision's ShuffleNetV2 ×2, which timm lacks, registered with timm as `shufflenet_v2_x2_0`."""

from typing import Any

from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.models import build_model_with_cfg, generate_default_cfgs, register_model
from torch import nn
from torchvision import models

default_cfgs = generate_default_cfgs(
    {
        "shufflenet_v2_x2_0.tv_in1k": {
            "url": models.ShuffleNet_V2_X2_0_Weights.IMAGENET1K_V1.url,
            "mean": IMAGENET_DEFAULT_MEAN,
            "std": IMAGENET_DEFAULT_STD,
            "num_classes": 1000,
            "classifier": "fc",
        }
    }
)


def _with_feature_info(num_classes: int = 1000) -> nn.Module:
    """Return torchvision's model, with the list of stages from which timm takes feature maps."""
    model = models.shufflenet_v2_x2_0(num_classes=num_classes or 1)
    if not num_classes:  # In timm, 0 classes means that the model returns its features.
        model.fc = nn.Identity()
    widths = {"maxpool": 24, "stage2": 244, "stage3": 488, "conv5": 2048}
    model.feature_info = [
        {"num_chs": width, "reduction": 4 << n, "module": name}
        for n, (name, width) in enumerate(widths.items())
    ]
    return model


@register_model
def shufflenet_v2_x2_0(pretrained: bool = False, **options: Any) -> nn.Module:
    """Return ShuffleNetV2 ×2 as a timm model. `pretrained` loads torchvision's ImageNet weights."""
    return build_model_with_cfg(
        _with_feature_info,
        "shufflenet_v2_x2_0",
        pretrained,
        feature_cfg={"out_indices": (0, 1, 2, 3)},
        kwargs_filter=("in_chans",),
        **options,
    )
