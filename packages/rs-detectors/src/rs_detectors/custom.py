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
        _check_storable("backbone", self.body)

    def forward(self, images: Tensor) -> list[Tensor]:
        """Return one map (B, Cᵢ, H/sᵢ, W/sᵢ) for each stride sᵢ."""
        return list(self.body(images))


def custom_neck(
    make: MakeModule, in_channels: Sequence[int], in_strides: Sequence[int]
) -> tuple[nn.Module, int, tuple[int, ...]]:
    """Return the neck for a backbone's maps, with the channels and the strides of its levels.

    The neck may return a `Pyramid`, or a plain list of levels (B, C, H, W), finest first.
    """
    arguments, named = _neck_arguments(make, in_channels, in_strides)
    neck = _made("neck", make, *arguments, **named)
    neck.register_forward_hook(_as_pyramid)
    sides = [_PROBE_SIDE // stride for stride in in_strides]
    maps = [torch.zeros(1, width, n, n) for width, n in zip(in_channels, sides, strict=True)]
    channels, strides = _shapes("neck", (pyramid := _probe(neck, maps)).levels)
    _check_storable("neck", neck)
    if len(set(channels)) > 1:
        raise ValueError(f"all levels of a neck need the same channels, and these have {channels}")
    if losses := getattr(neck, "losses", None):
        with torch.no_grad():
            terms = losses(
                pyramid, [torch.tensor([[99, 99, 40, 20, 0.0]])], [torch.tensor([False])]
            )
        if not (isinstance(terms, dict) and all(map(_is_one_number, terms.values()))):
            raise ValueError("a neck's `losses` must return a dict of tensors, each one number")
    return neck, channels[0], strides


def _neck_arguments(
    make: MakeModule, channels: Sequence[int], strides: Sequence[int]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return the arguments for a neck, with the strides wherever its constructor takes them.

    An optional second argument of another name is a width, as in `FPN`, so it keeps its default.
    """
    for depth, signature in enumerate(_signatures(make)):
        parameters = list(signature.parameters.values())
        for parameter in parameters[1:]:
            if "stride" in parameter.name and parameter.kind != parameter.POSITIONAL_ONLY:
                return (channels,), {parameter.name: strides}
        kinds = [parameter.kind for parameter in parameters]
        needed = [p for p in parameters if p.kind < p.VAR_POSITIONAL and p.default is p.empty]
        if len(needed) > 1:
            return (channels, strides), {}
        if inspect.Parameter.VAR_KEYWORD not in kinds:  # Otherwise a base class may take them.
            takes_more = inspect.Parameter.VAR_POSITIONAL in kinds and not depth
            return ((channels, strides) if takes_more else (channels,)), {}
    return (channels,), {}


def _signatures(make: MakeModule) -> list[inspect.Signature]:
    """Return the signature of a function, or of each constructor of a class and its bases."""
    if not isinstance(make, type):
        return [inspect.signature(make)] if callable(make) else []
    bases = (base for base in make.__mro__ if base not in nn.Module.__mro__)
    return [inspect.signature(base) for base in bases if "__init__" in vars(base)]


def _made(role: str, make: MakeModule, *arguments: Any, **named: Any) -> nn.Module:
    """Return the user's module, made with these arguments."""
    if isinstance(make, nn.Module) or not callable(make):
        by_name = '. A timm model is settings={"model.backbone.name": NAME}' * isinstance(make, str)
        raise ValueError(
            f"{role}= takes a class or a function that makes the module, as in "
            f"{role}=My{role.title()}, and not a {type(make).__name__}{by_name}"
        )
    try:
        inspect.signature(make).bind(*arguments, **named)
    except TypeError as error:
        given = "the backbone's channels and strides" if arguments else "no arguments"
        raise ValueError(
            f"the {role} is made with {given}, which do not fit it ({error})"
        ) from None
    try:
        module = make(*arguments, **named)
    except TypeError as error:
        error.add_note(f"The {role} was made with the arguments {arguments} and {named}.")
        raise
    if not isinstance(module, nn.Module):
        raise ValueError(f"{role}= must make a torch.nn.Module, and made {module!r}")
    # Code such as `x.view(batch, -1)` fails on the channels-last layout that our modules use.
    if not getattr(module, "channels_last", False):
        vars(module)["channels_last"] = False
        module.register_forward_pre_hook(_contiguous)
    return module


def _check_storable(role: str, module: nn.Module) -> None:
    """Refuse layers that torch would neither train nor save, and values that a file refuses."""
    registered = set(module.parameters())
    for layer in module.modules():
        for name, held in vars(layer).items():
            if _parameters_in(held) - registered:
                raise ValueError(
                    f"the {role} keeps weights in the plain {type(held).__name__} `{name}`, where "
                    "they are neither trained nor saved. Use nn.ModuleList or the like"
                )
    for name, values in module.state_dict().items():
        if not values.isfinite().all():
            raise ValueError(
                f"the {role}'s {name} is not finite, which would look like a damaged model. If it "
                "is a constant mask, register it with persistent=False"
            )


def _parameters_in(held: Any) -> set[nn.Parameter]:
    """Return the parameters in a value, which may be a layer or nested lists, tuples and dicts."""
    if isinstance(held, nn.Parameter | nn.Module):
        return {held} if isinstance(held, nn.Parameter) else set(held.parameters())
    items = list(held.values()) if isinstance(held, dict) else held
    return set().union(*map(_parameters_in, items)) if isinstance(items, list | tuple) else set()


def _contiguous(module: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    (given,) = inputs
    return (given.contiguous() if isinstance(given, Tensor) else [m.contiguous() for m in given],)


def _as_pyramid(neck: nn.Module, inputs: Any, output: Any) -> Pyramid:
    return output if isinstance(output, Pyramid) else Pyramid(output, {})


def _is_one_number(term: Any) -> bool:
    return isinstance(term, Tensor) and term.numel() == 1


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
