"""Fitting a model's probabilities, thresholds and error bars to labelled images."""

import shutil
from dataclasses import asdict
from itertools import count
from os import PathLike
from pathlib import Path

from rs_engine import ranks
from rs_engine.config.model_file import copy_model
from rs_engine.config.model_paths import model_target
from rs_engine.detection.confidence.calibration import TOO_LITTLE, Calibration
from rs_engine.detection.evaluation.detected import Labelled
from rs_engine.detection.evaluation.scoring import detect_labelled
from rs_engine.detection.trained import TrainedDetector
from rs_engine.errors import UsageError
from rs_engine.lifecycle.results import Metrics
from rs_engine.messages import log
from rs_imagery import require_writable, whole


def calibrate(model: TrainedDetector, labelled: Labelled) -> tuple[Calibration, Metrics]:
    """Return a calibration on these scenes, and how well it holds on them."""
    detected = detect_labelled(model, labelled)
    if (calibration := detected.fit_calibration()) is None:
        raise UsageError(
            f"This data is too little, so nothing was changed. {TOO_LITTLE} Label more."
        )
    if names := ", ".join(model.classes[label] for label in labelled.unlabelled):
        log.warning(
            f"These labels lack some of the model's classes: {names}. Those get only rough "
            "probabilities, and no recall promise or count interval."
        )
    return calibration, Metrics(detected.calibration_summary(calibration))


def calibration_files(model: TrainedDetector, out: str | PathLike[str]) -> tuple[Path, Path]:
    """Return the model's file and the one to write, which is either that same file or a new one."""
    if model.file is None:
        raise UsageError("This model has no file to copy. Leave out `out`, and call `save`.")
    if (target := model_target(out)).exists() and not target.samefile(model.file):
        raise UsageError(f"{target} exists. Choose another --out.")
    require_writable(target.parent)
    return model.file, target


def store_calibration(
    source: Path, target: Path, calibration: Calibration, earlier: Calibration | None
) -> None:
    """Copy a model file with a new calibration. If that replaces another, the old file is kept."""
    if target.exists() and earlier not in (None, calibration):
        backup = ranks.on_first(lambda: _backup(source))
        log.info(f"The model with its earlier calibration is kept as {backup}.")
    ranks.on_first(lambda: copy_model(source, target, calibration=asdict(calibration)))
    log.info(f"The calibrated model is {target}.")


def _backup(model: Path) -> Path:
    """Return a new copy of the model, made beside it."""
    copies = (model.with_stem(f"{model.stem}.before-calibration-{n}") for n in count(1))
    copy = next(path for path in copies if not path.exists())
    with whole(copy) as partial:
        shutil.copyfile(model, partial)
    return copy
