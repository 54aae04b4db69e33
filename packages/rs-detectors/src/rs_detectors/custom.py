"""A researcher's own backbone or neck inside the detector.

Neither needs a base class. Each is run once on an empty image, and its channels and strides are
read from the maps that it returns.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rs_necks import Pyramid

MakeModule = Callable[..., nn.Module]
"""A module's class, or any function that makes a new module."""

_PROBE_SIDE = 512
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class CustomBackbone(nn.Module):
    """Wraps a module that maps normalised images (B, 3, H, W) to a list of maps, finest first.

    Images are normalised by the module's `mean` and `std`, which are three numbers each on a
    scale of 0 to 1. If it has none, ImageNet's are used.
    """

    def __init__(self, make: MakeModule) -> None:
        super().__init__()
        self.body = _made("backbone", make)
        self.mean = _three_numbers(getattr(self.body, "mean", _IMAGENET_MEAN))
        self.std = _three_numbers(getattr(self.body, "std", _IMAGENET_STD))
        maps = _probe(self.body, torch.zeros(1, 3, _PROBE_SIDE, _PROBE_SIDE))
        self.channels, self.strides = _shapes("backbone", maps)

    def forward(self, images: Tensor) -> list[Tensor]:
        """Return one map (B, Cᵢ, H/sᵢ, W/sᵢ) for each stride sᵢ."""
        return list(self.body(images))


def custom_neck(
    make: MakeModule, in_channels: Sequence[int], in_strides: Sequence[int]
) -> tuple[nn.Module, int, tuple[int, ...]]:
    """Return the neck for a backbone's maps, with the channels and the strides of its levels.

    The neck may return a `Pyramid`, or a plain list of levels (B, C, H, W), finest first.
    """
    # The second argument of `FPN`, and so of a subclass that keeps its constructor, is its width.
    if callable(make) and "in_strides" in inspect.signature(make).parameters:
        neck = _made("neck", make, in_channels, in_strides=in_strides)
    else:
        neck = _made("neck", make, in_channels, in_strides)
    neck.register_forward_hook(_as_pyramid)
    sides = [_PROBE_SIDE // stride for stride in in_strides]
    maps = [torch.zeros(1, width, n, n) for width, n in zip(in_channels, sides, strict=True)]
    channels, strides = _shapes("neck", _probe(neck, maps).levels)
    if len(set(channels)) > 1:
        raise ValueError(f"all levels of a neck need the same channels, and these have {channels}")
    return neck, channels[0], strides


def _made(role: str, make: MakeModule, *arguments: Any, **named: Any) -> nn.Module:
    if isinstance(make, nn.Module) or not callable(make):
        raise ValueError(
            f"{role}= takes a class or a function that makes the module, as in "
            f"{role}=My{role.title()}, and not a {type(make).__name__}"
        )
    return make(*arguments, **named)


def _as_pyramid(neck: nn.Module, inputs: Any, output: Any) -> Pyramid:
    return output if isinstance(output, Pyramid) else Pyramid(output, {})


@torch.no_grad()
def _probe(module: nn.Module, inputs: Any) -> Any:
    """Return the module's output in evaluation mode, which changes no running statistics."""
    output = module.eval()(inputs)
    module.train()
    return output


def _shapes(role: str, maps: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the channels and the stride of each map that the probe image gave."""
    listed = isinstance(maps, list | tuple) and maps
    if not (listed and all(isinstance(level, Tensor) and level.ndim == 4 for level in maps)):
        raise ValueError(f"the {role} must return a list of maps (batch, channels, height, width)")
    sizes = [tuple(level.shape[2:]) for level in maps]
    strides = tuple(_PROBE_SIDE // height for height, _ in sizes)
    halving = [(_PROBE_SIDE // (strides[0] << n),) * 2 for n in range(len(maps))]
    if sizes != halving:
        raise ValueError(
            f"the {role} must return its finest map first, and each further map at half the size "
            f"of the one before. For an image of {_PROBE_SIDE} px, its maps have the sizes {sizes}"
        )
    return tuple(level.shape[1] for level in maps), strides


def _three_numbers(values: Any) -> tuple[float, ...]:
    return tuple(torch.as_tensor(values, dtype=torch.float64).flatten().expand(3).tolist())
