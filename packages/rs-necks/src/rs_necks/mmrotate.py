"""FGAA-FPN as a neck of mmrotate 1.x. Importing this module registers it there as `FGAAFPN`.

A config that inherits a detector with an FPN needs two more lines:

```python
custom_imports = dict(imports=["rs_necks.mmrotate"])
model = dict(neck=dict(type="FGAAFPN"))
```

mmrotate's necks see no labels and return no loss. So when a detector is given this neck, its `loss`
method is extended to return `loss_foreground` too, and the config needs no further change.

Shapes: B images, Cᵢ channels in input map i, C channels in every level, H × W cells, N boxes.
"""

from collections.abc import Sequence
from functools import partial
from inspect import getfullargspec
from typing import Any

import torch
from mmdet.models import BaseDetector
from mmdet.structures.bbox import get_box_tensor
from mmrotate.registry import MODELS
from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook

from rs_boxes import from_corners, from_xyxy
from rs_necks.fgaa import FGAAFPN
from rs_necks.fpn import Pyramid


class Neck(nn.Module):
    """An `rs_necks.FGAAFPN` with the interface of mmdetection's `FPN`.

    The arguments up to `add_extra_convs` are those of that `FPN`. `in_strides` holds the strides of
    all the backbone's maps, and is 4, 8, 16 and so on by default. `options` are the keyword-only
    arguments of `FGAAFPN`. By default, FGFM goes on the three finest levels, and AAMHA on the three
    coarsest.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        out_channels: int,
        num_outs: int,
        start_level: int = 0,
        add_extra_convs: bool | str = False,
        in_strides: Sequence[int] | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        if add_extra_convs not in (False, True, "on_input"):
            raise ValueError(
                f"add_extra_convs must be False or 'on_input', not {add_extra_convs!r}."
            )
        if unknown := options.keys() - set(getfullargspec(FGAAFPN).kwonlyargs):
            raise ValueError(f"FGAAFPN has no option {min(unknown)}. Leave it out of the neck.")
        used = list(in_strides or (4 << level for level in range(len(in_channels))))[start_level:]
        if (extra := num_outs - len(used)) < 0:
            raise ValueError(
                f"num_outs must be at least {len(used)}, the number of input maps, not {num_outs}."
            )
        strides = [*used, *(used[-1] << (n + 1) for n in range(extra))]
        options = {"fgfm_strides": strides[:3], "aamha_strides": strides[-3:]} | options
        self.start_level = start_level
        self.fgaa = FGAAFPN(
            in_channels[start_level:],
            out_channels,
            used,
            extra,
            "conv" if add_extra_convs else "subsample",
            **options,
        )

    def forward(self, features: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Return `num_outs` levels (B, C, H, W) for the backbone's maps (B, Cᵢ, H, W)."""
        levels = self.fgaa(features[self.start_level :]).levels
        # Mixed precision leaves AAMHA's levels in float32, and mmrotate pools from one type.
        return tuple(level.to(levels[0].dtype) for level in levels)


def _loss_with_foreground(
    detector: Any, neck: FGAAFPN, batch_inputs: Tensor, batch_data_samples: Sequence[Any]
) -> dict[str, Any]:
    """Return an mmrotate detector's usual losses, with the neck's added."""
    boxes, ignore = zip(*map(_labelled, batch_data_samples), strict=True)
    pyramids: list[Pyramid] = []
    with neck.register_forward_hook(lambda _, __, pyramid: pyramids.append(pyramid)):
        losses = type(detector).loss(detector, batch_inputs, batch_data_samples)
    added = neck.losses(pyramids[0], boxes, ignore)
    return losses | {f"loss_{name}": loss for name, loss in added.items()}


def _labelled(sample: Any) -> tuple[Tensor, Tensor]:
    """Return a sample's boxes (N, 5), and flags (N,) for those that mmrotate ignores."""
    groups: list[Any] = [sample.gt_instances, getattr(sample, "ignored_instances", ())]
    boxes = torch.cat([_rotated(get_box_tensor(g.bboxes)) for g in groups if "bboxes" in g])
    return boxes, torch.arange(len(boxes), device=boxes.device) >= len(sample.gt_instances)


def _rotated(boxes: Tensor) -> Tensor:
    """Return boxes (N, 5) from quadrilaterals (N, 8), upright boxes (N, 4) or boxes (N, 5)."""
    if boxes.shape[1] == 8:
        return from_corners(boxes.unflatten(1, (4, 2)))
    return from_xyxy(boxes) if boxes.shape[1] == 4 else boxes


def _extend_loss(parent: Any, name: str, child: nn.Module | None) -> None:
    """Add the foreground loss to a detector when our neck is attached to it."""
    if isinstance(parent, BaseDetector) and child is not None:
        for module in child.modules():
            if isinstance(module, Neck):
                parent.loss = partial(_loss_with_foreground, parent, module.fgaa)


MODELS.register_module("FGAAFPN", module=Neck)
register_module_module_registration_hook(_extend_loss)
