"""Building one of our detectors from an mmrotate checkpoint's weights, config and class names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from rs_detectors.build import build_detector
from rs_detectors.detector import Detector
from rs_detectors.mmrotate.checkpoint import CheckpointError, read_checkpoint
from rs_detectors.mmrotate.config import Config, find_step, parse_config, section
from rs_detectors.mmrotate.translation import detector_settings
from rs_detectors.settings import DetectorSettings, check_bounds

_OUR_NAMES = {
    r"backbone\.": "backbone.body.",
    r"neck\.fgaa\.": "neck.",
    r"neck\.lateral_convs\.(\d)\.conv": r"neck.lateral.\1",
    r"neck\.fpn_convs\.(\d)\.conv": r"neck.output.\1",
    r"rpn_head\.rpn_conv": "rpn.hidden",
    r"rpn_head\.rpn_cls": "rpn.objectness",
    r"rpn_head\.rpn_reg": "rpn.offsets",
    r"roi_head\.bbox_head\.shared_fcs\.0": "head.first",
    r"roi_head\.bbox_head\.shared_fcs\.1": "head.second",
    r"roi_head\.bbox_head\.fc_cls": "head.logits",
    r"roi_head\.bbox_head\.fc_reg": "head.offsets",
}


@dataclass(frozen=True)
class Imported:
    """A detector that was imported from mmrotate, with what is needed to save it as a model.

    Attributes:

    - `detector`: the network with the checkpoint's weights, on the CPU and in evaluation mode.
    - `settings`: the settings that build this network.
    - `classes`: the class names, in the order of the detector's labels.
    - `image_size`: the longer side, in pixels, to which mmrotate resized test images, or None if
      the config does not say.
    """

    detector: Detector
    settings: DetectorSettings
    classes: tuple[str, ...]
    image_size: int | None  # the longer side that mmrotate resized test images to


def import_checkpoint(
    path: str | PathLike[str], config: str | None = None, classes: Sequence[str] | None = None
) -> Imported:
    """Return the detector in an Oriented R-CNN checkpoint of mmrotate 0.3 or 1.x.

    `config` is the text of a config, and `classes` are the class names in the order of training. If
    given, they replace those in the checkpoint. Raises `CheckpointError` if the file cannot be
    read, or if we would not compute the same as mmrotate.
    """
    try:
        return _import(Path(path), config, classes)
    except CheckpointError as error:
        raise CheckpointError(f"{path} cannot be imported. {error}") from None


def _import(path: Path, text: str | None, classes: Sequence[str] | None) -> Imported:
    checkpoint = read_checkpoint(path)
    config = parse_config(text or checkpoint.config or "")
    if "model.type" not in config or not _defines_whole_model(config):
        raise CheckpointError(
            "Its whole config is needed, with the model written out. With --config, give the one "
            "that mmrotate wrote to the run's work_dir, or the one published with the checkpoint."
        )
    settings = detector_settings(config)
    weights = _renamed(checkpoint.weights)
    names = _class_names(classes or checkpoint.classes or (), weights)
    try:
        check_bounds(settings)
        with torch.device("meta"):  # Allocate nothing until the weights confirm the sizes.
            detector = build_detector(settings, len(names), fetch_weights=False)
    except (TypeError, ValueError) as error:
        raise CheckpointError(
            f"Its config describes a model that cannot be built here: {str(error).rstrip('.')}. "
            "docs/how-to/mmrotate.md lists what can be imported."
        ) from None

    weights["mean"], weights["std"], blue_first = _normalisation(config)
    _check_fit(weights, detector.state_dict())
    if blue_first:
        for name in ("mean", "std", "backbone.body.conv1.weight"):
            weights[name] = weights[name].flip(-3)
    # mmrotate flattens a pooled box as (C, S, S), and we flatten it as (S, S, C).
    first = weights["head.first.weight"].unflatten(1, (-1, settings.head.pooled_size**2))
    weights["head.first.weight"] = first.transpose(1, 2).flatten(1)
    counters = {name: torch.tensor(0) for name in detector.state_dict() if not _is_needed(name)}
    detector.to_empty(device="cpu").load_state_dict(weights | counters)
    return Imported(detector.eval(), settings, names, _image_size(config))


def _defines_whole_model(config: Config) -> bool:
    """Return whether the config inherits only data, schedule and logging, as published ones do."""
    bases = config.get("_base_", ())
    modelless = re.compile(r"_base_/(datasets/|schedules/|default_runtime)")
    return all(modelless.search(str(b)) for b in (bases if isinstance(bases, tuple) else [bases]))


def _renamed(theirs: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return the weights that we need, under our detector's names."""
    weights = {}
    for name, value in theirs.items():
        if _is_needed(name):
            for pattern, replacement in _OUR_NAMES.items():
                name = re.sub(f"^{pattern}", replacement, name)
            weights[name] = value
    return weights


def _is_needed(name: str) -> bool:
    """Return whether the tensor with this name is a weight that we import.

    The others are BatchNorm's step counters, the preprocessor's buffers, and the unaveraged weights
    `ema_*` that mmrotate 0.3 stores beside averaged ones.
    """
    return not (name.startswith(("ema_", "data_preprocessor.")) or name.endswith("_tracked"))


def _class_names(given: Sequence[str], weights: dict[str, Tensor]) -> tuple[str, ...]:
    """Return the class names, after checking that each class of the head has a different one."""
    if "head.logits.bias" not in weights:
        raise CheckpointError(
            "It has no weights for the RoI head. Give the checkpoint of a whole trained detector."
        )
    count = weights["head.logits.bias"].numel() - 1
    distinct = {name.strip().casefold() for name in given} - {""}
    if not len(given) == len(distinct) == count > 0:
        predicted = "1 class" if count == 1 else f"{count} classes"
        known = (
            "1 different name is" if len(distinct) == 1 else f"{len(distinct)} different names are"
        )
        raise CheckpointError(
            f"It predicts {predicted}, but {known} known. "
            "Give one name for each class, in the order of training, with --classes A,B."
        )
    return tuple(name.strip() for name in given)


def _normalisation(config: Config) -> tuple[Tensor, Tensor, bool]:
    """Return the images' mean and standard deviation, each (3, 1, 1), and whether blue is first."""
    if step := section(config, "model.data_preprocessor"):
        red_first = step.get("bgr_to_rgb") or step.get("rgb_to_bgr")
        mean, std = step.get("mean") or (0, 0, 0), step.get("std") or (1, 1, 1)
    else:
        # mmrotate 0.3 normalises in its pipelines. If those differ, the weights expect training's.
        steps = _pipelines(config, "data.train.pipeline", "train_pipeline", "data.test.pipeline")
        step = section(config, "img_norm_cfg") | find_step(steps, "Normalize")
        red_first, mean, std = step.get("to_rgb", True), step.get("mean"), step.get("std")
    match mean, std:
        case (_, _, _), (_, _, _) if all(isinstance(n, int | float) for n in (*mean, *std)):
            if min(std) > 0:
                mean, std = torch.tensor([mean, std], dtype=torch.float32)[..., None, None]
                return mean, std, not red_first
    raise CheckpointError(
        "Its config does not give the images' mean and std for three channels. "
        "Give the config that it was trained with, using --config."
    )


def _check_fit(theirs: dict[str, Tensor], ours: dict[str, Tensor]) -> None:
    """Raise `CheckpointError` unless the weights are finite, and have our names and shapes."""
    for name in sorted(filter(_is_needed, theirs.keys() | ours.keys())):
        if name not in theirs or name not in ours or theirs[name].shape != ours[name].shape:
            raise CheckpointError(
                f"Its weights do not fit its config, at {name:.100}. "
                "Give the config that it was trained with, using --config."
            )
        if not theirs[name].isfinite().all():
            raise CheckpointError(
                f"Its weights {name} are not all finite, which means that training diverged. "
                "Give an earlier checkpoint."
            )


def _pipelines(config: Config, *names: str) -> tuple[Any, ...]:
    """Return the config's data pipelines with these names, as steps that `find_step` can search."""
    return tuple({"transforms": config.get(name)} for name in names)


def _image_size(config: Config) -> int | None:
    """Return the longer side, in pixels, to which the config resizes test images, if it says."""
    tested = "test_dataloader.dataset.pipeline", "data.test.pipeline"
    steps = _pipelines(config, *tested, "test_pipeline", "train_pipeline")
    step = find_step(steps, "MultiScaleFlipAug", "Resize", "RResize")
    match step.get("scale", step.get("img_scale")):
        case (int(width), int(height)) | ((int(width), int(height)),):
            return max(width, height)
    return None
