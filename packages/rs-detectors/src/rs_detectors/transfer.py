"""Starting a detector from a trained one: other classes, more neck modules, Bayesian heads."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from rs_detectors.custom import CustomBackbone
from rs_detectors.detector import Detector
from rs_detectors.settings import DenseSettings, NeckSettings, TrunkSettings, TwoStageSettings
from rs_detectors.trunk import Trunk
from rs_necks import BFPN, FGAAFPN

Settings = TypeVar("Settings", bound=TrunkSettings)

# The settings that trained weights depend on. The rest are the recipe's to choose.
_PYRAMID = ("channels", "extra_levels", "extra_by")
_FGFM = ("fgfm_strides", "foreground_channels", "generator_channels", "alpha")
_AAMHA = ("aamha_strides", "attention_channels", "heads", "gamma", "beta")
_FORM = ("residual", "before_fusion", "tile")
_RPN = ("hidden_channels", "anchor_scale", "anchor_ratios")
_HEAD = ("pooled_size", "context_along", "context_across", "finest_size", "width", "layer_norm")

_MAY_BE_NEW = re.compile(
    r"neck\.(fgfm|aamha|bdlam)\.|(rpn|head)\.offsets\.|head\.quality\.|.*\.(rho_|of_others)"
)


def shaped_like(recipe: Settings, trained: TrunkSettings) -> Settings:
    """Return `recipe` with the layers of `trained`, and with any neck modules that it lacks.

    Raises `ValueError` if one has one stage and the other has two.
    """
    if isinstance(recipe, DenseSettings) and isinstance(trained, DenseSettings):
        heads = {"head": _taking(recipe.head, trained.head, ["layers"])}
    elif isinstance(recipe, TwoStageSettings) and isinstance(trained, TwoStageSettings):
        heads = {"rpn": _taking(recipe.rpn, trained.rpn, _RPN)}
        heads["head"] = _taking(recipe.head, trained.head, _HEAD)
    else:
        raise ValueError("a detector of one stage and one of two cannot start from each other")
    neck: Any = trained.neck
    if isinstance(recipe.neck, NeckSettings) and isinstance(neck, NeckSettings):
        kept = _PYRAMID + _FGFM * bool(neck.fgfm_strides) + _AAMHA * bool(neck.aamha_strides)
        kept += _FORM * bool(neck.fgfm_strides or neck.aamha_strides)
        neck = _taking(recipe.neck, neck, kept)
    return replace(recipe, backbone=trained.backbone, neck=neck, **heads)


@torch.no_grad()
def transfer_weights(
    detector: Trunk,
    classes: Sequence[str],
    weights: Mapping[str, Tensor],
    trained_classes: Sequence[str],
    images: Tensor,
) -> list[str]:
    """Copy a trained detector's state dict into `detector`, and return what starts anew, in words.

    Plain weights become a Bayesian layer's means. A class keeps its weights if its name is among
    `trained_classes`. Raises `ValueError` if the two detectors' other layers differ. A few
    typical `images` (B, 3, H, W) set the scale that a new AAMHA starts with.
    """
    trained = {_plain(name): value for name, value in weights.items()}
    if (bands := len(trained.get("mean", detector.mean))) not in (3, len(detector.mean)):
        raise ValueError(f"it takes {bands} bands, and not {len(detector.mean)}")
    known = {_folded(name): row for row, name in enumerate(trained_classes)}
    rows = {n: known[_folded(name)] for n, name in enumerate(classes) if _folded(name) in known}
    if has_background := isinstance(detector, Detector):
        rows[len(classes)] = len(trained_classes)
    custom = {} if type(detector.neck) in (FGAAFPN, BFPN) else {"neck.": "layers of your neck"}
    if isinstance(detector.backbone, CustomBackbone):
        custom["backbone."] = "layers of your backbone"
    new = set()
    for name, target in detector.state_dict().items():
        value = trained.get(_plain(name))
        if value is not None and name.startswith("head.logits."):
            if value.shape != (len(trained_classes) + has_background, *target.shape[1:]):
                raise ValueError(f"its {name} does not fit its classes")
            target[list(rows)] = value[list(rows.values())].to(target)
        elif value is not None and name in ("mean", "std") and len(value) < len(target):
            target[: len(value)] = value
        elif value is not None and value.shape == target.shape:
            target.copy_(value)
        elif "neck." in custom and value is not None and _plain(name) == "rpn.hidden.weight":
            channels, needed = target.shape[1], value.shape[1]
            raise ValueError(
                f"your neck's levels have {channels} channels, and its heads need {needed}"
            )
        elif not (_MAY_BE_NEW.match(name) or name.startswith(tuple(custom))):
            raise ValueError(f"it has no {name} of shape {tuple(target.shape)}")
        elif ".rho_" not in name:
            new.add(name)

    if isinstance(detector.neck, FGAAFPN) and not detector.neck.residual:
        _ease_in(detector, detector.neck, new, images)
    parts = {"neck.fgfm": "FGFM", "neck.aamha": "AAMHA", "neck.bdlam": "BDLAM"}
    parts |= {"head.offsets": "the box layers", "head.quality": "the estimate of IoU", **custom}
    return [
        *(f"the class {name}" for row, name in enumerate(classes) if row not in rows),
        *["the further bands"] * any(".of_others." in name for name in new),
        *(words for part, words in parts.items() if any(name.startswith(part) for name in new)),
    ]


def _ease_in(detector: Trunk, neck: FGAAFPN, new: set[str], images: Tensor) -> None:
    """Have new modules of the paper's form change the trained pyramid as little as they can."""
    laterals: dict[int, Any] = dict(zip(neck.strides, neck.lateral, strict=False))
    fgfm: Any
    for stride, fgfm in neck.fgfm.items():
        if f"neck.fgfm.{stride}.generator.0.weight" in new:
            # Eq. 11 then scales the map by exactly 1 + α/2, which its lateral can take back.
            for parameter in fgfm.generator[-1].parameters():
                parameter.zero_()
            for parameter in laterals[int(stride)].parameters() if int(stride) in laterals else ():
                parameter /= 1 + fgfm.alpha / 2
    if "neck.aamha.output.weight" in new:
        for parameter in neck.aamha.output.parameters():
            parameter.zero_()
        _undo_norm(detector, neck.aamha.norm, images)


def _undo_norm(detector: Trunk, norm: Any, images: Tensor) -> None:
    """Give each group of a GroupNorm the mean and the spread that it typically has before it."""
    seen: list[Tensor] = []

    def measure(_: nn.Module, inputs: tuple[Tensor]) -> None:
        groups = inputs[0].reshape(len(inputs[0]), norm.num_groups, -1)
        seen.append(torch.stack(torch.std_mean(groups, 2, correction=0)))

    was_training = detector.training
    with norm.register_forward_pre_hook(measure):
        for image in images.split(1):
            detector.eval().pyramid(image)
    detector.train(was_training)
    typical = torch.cat(seen, 1).mean(1).repeat_interleave(norm.num_channels // norm.num_groups, 1)
    norm.weight.copy_(typical[0])
    norm.bias.copy_(typical[1])


def _taking(section: Any, other: Any, names: Sequence[str]) -> Any:
    return replace(section, **{name: getattr(other, name) for name in names})


def _plain(name: str) -> str:
    return name.replace(".mu_kernel", ".weight").replace(".mu_", ".").replace(".of_colours.", ".")


def _folded(name: str) -> str:
    """Return a class's name in a form in which `Storage tank` and `storage-tank` are equal."""
    return re.sub(r"[\s_-]+", "", name.casefold())
