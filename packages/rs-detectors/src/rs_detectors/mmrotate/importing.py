"""A checkpoint's weights, normalisation and class names, as one of our detectors."""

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
    detector: Detector
    settings: DetectorSettings
    classes: tuple[str, ...]
    image_size: int | None  # the longer side that mmrotate resized test images to


def import_checkpoint(
    path: str | PathLike[str], config: str | None = None, classes: Sequence[str] | None = None
) -> Imported:
    """`config`, as text, and `classes` replace the checkpoint's own."""
    try:
        return _import(Path(path), config, classes)
    except CheckpointError as error:
        raise CheckpointError(f"{path} cannot be imported: {error}.") from None


def _import(path: Path, text: str | None, classes: Sequence[str] | None) -> Imported:
    checkpoint = read_checkpoint(path)
    config = parse_config(text or checkpoint.config or "")
    if "model.type" not in config or not _has_its_own_model(config):
        raise CheckpointError(
            "its whole config is needed. Give --config the one that mmrotate wrote to the run's "
            "work_dir, or the one that was published with it"
        )
    settings = detector_settings(config)
    weights = _renamed(checkpoint.weights)
    names = _class_names(classes or checkpoint.classes or (), weights)
    try:
        check_bounds(settings)
        with torch.device("meta"):  # No memory is spent on sizes that only the config claims.
            detector = build_detector(settings, len(names), fetch_weights=False)
    except (TypeError, ValueError) as error:
        raise CheckpointError(f"its config makes no model of ours ({error})") from None

    weights["mean"], weights["std"], blue_first = _normalisation(config)
    _check_fit(weights, detector.state_dict())
    if blue_first:
        for name in ("mean", "std", "backbone.body.conv1.weight"):
            weights[name] = weights[name].flip(-3)
    # They flatten a pooled box as (C, S, S), and we as (S, S, C).
    first = weights["head.first.weight"].unflatten(1, (settings.neck.channels, -1))
    weights["head.first.weight"] = first.transpose(1, 2).flatten(1)
    counters = {name: torch.tensor(0) for name in detector.state_dict() if not _is_needed(name)}
    detector.to_empty(device="cpu").load_state_dict(weights | counters)
    return Imported(detector.eval(), settings, names, _image_size(config))


def _has_its_own_model(config: Config) -> bool:
    """mmrotate's published configs inherit only their data, schedule and logging."""
    bases = config.get("_base_", ())
    modelless = re.compile(r"_base_/(datasets/|schedules/|default_runtime)")
    return all(modelless.search(str(b)) for b in (bases if isinstance(bases, tuple) else [bases]))


def _renamed(theirs: dict[str, Tensor]) -> dict[str, Tensor]:
    weights = {}
    for name, value in theirs.items():
        if _is_needed(name):
            for pattern, replacement in _OUR_NAMES.items():
                name = re.sub(f"^{pattern}", replacement, name)
            weights[name] = value
    return weights


def _is_needed(name: str) -> bool:
    """0.3's weight averaging leaves the unaveraged weights beside the model's, as `ema_*`."""
    return not (name.startswith(("ema_", "data_preprocessor.")) or name.endswith("_tracked"))


def _class_names(given: Sequence[str], weights: dict[str, Tensor]) -> tuple[str, ...]:
    if "head.logits.bias" not in weights:
        raise CheckpointError("it lacks the RoI head's weights. Give a trained detector's")
    count = weights["head.logits.bias"].numel() - 1
    distinct = {name.strip().casefold() for name in given} - {""}
    if not len(given) == len(distinct) == count > 0:
        raise CheckpointError(
            f"it predicts {count} classes, but {len(distinct)} different names are known. "
            "Give one for each, in the order of training, with --classes A,B"
        )
    return tuple(name.strip() for name in given)


def _normalisation(config: Config) -> tuple[Tensor, Tensor, bool]:
    """The mean and the deviation, each (3, 1, 1), and whether blue is the first channel."""
    if step := section(config, "model.data_preprocessor"):
        red_first = step.get("bgr_to_rgb") or step.get("rgb_to_bgr")
        mean, std = step.get("mean") or (0, 0, 0), step.get("std") or (1, 1, 1)
    else:
        # 0.3 keeps it in its pipelines. Where they differ, the weights expect training's.
        steps = _pipelines(config, "data.train.pipeline", "train_pipeline", "data.test.pipeline")
        step = section(config, "img_norm_cfg") | find_step(steps, "Normalize")
        red_first, mean, std = step.get("to_rgb", True), step.get("mean"), step.get("std")
    match mean, std:
        case (_, _, _), (_, _, _) if all(isinstance(n, int | float) for n in (*mean, *std)):
            if min(std) > 0:
                mean, std = torch.tensor([mean, std], dtype=torch.float32)[..., None, None]
                return mean, std, not red_first
    raise CheckpointError("its config gives no mean and std for three channels")


def _check_fit(theirs: dict[str, Tensor], ours: dict[str, Tensor]) -> None:
    for name in sorted(filter(_is_needed, theirs.keys() | ours.keys())):
        if name not in theirs or name not in ours or theirs[name].shape != ours[name].shape:
            raise CheckpointError(
                f"its weights do not fit its config, at {name:.100}. Give the right --config"
            )
        if not theirs[name].isfinite().all():
            raise CheckpointError(f"{name} is not finite, so its training diverged")


def _pipelines(config: Config, *names: str) -> tuple[Any, ...]:
    return tuple({"transforms": config.get(name)} for name in names)


def _image_size(config: Config) -> int | None:
    tested = "test_dataloader.dataset.pipeline", "data.test.pipeline"
    steps = _pipelines(config, *tested, "test_pipeline", "train_pipeline")
    step = find_step(steps, "MultiScaleFlipAug", "Resize", "RResize")
    match step.get("scale", step.get("img_scale")):
        case (int(width), int(height)) | ((int(width), int(height)),):
            return max(width, height)
    return None
