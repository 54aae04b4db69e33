"""Fitting a model's probabilities, thresholds and error bars to labelled images."""

import shutil
from dataclasses import asdict
from itertools import count
from pathlib import Path

import torch

from rs_engine import ranks
from rs_engine.config.model_file import checked_field, copy_model, read_fields, read_model
from rs_engine.config.model_paths import model_target
from rs_engine.detection.confidence.calibration import TOO_LITTLE, Calibration
from rs_engine.detection.confidence.familiarity import UsualAppearance
from rs_engine.detection.data.opening import AnyDataset, LabelOptions
from rs_engine.detection.evaluation.detected import Detected
from rs_engine.detection.evaluation.scoring import choose_labelled, detect_labelled
from rs_engine.detection.trained import TrainedDetector
from rs_engine.errors import UsageError
from rs_engine.lifecycle.results import Metrics
from rs_engine.messages import log
from rs_imagery import require_writable, whole
from rs_imagery.files.paths import AnyPath


def calibrate(
    model: TrainedDetector,
    data: AnyDataset,
    split: str | None,
    options: LabelOptions,
    out: AnyPath | None,
) -> tuple[Calibration, Metrics, Path | None]:
    """Return a calibration on a dataset, how well it holds, and the file that `out` names."""
    files = _source_and_target(model, out) if out else None
    labelled = choose_labelled(model, data, split, options, training_too=False)
    detected = detect_labelled(model, labelled)
    if (calibration := detected.fit_calibration(lambda: _known_appearance(detected))) is None:
        raise UsageError(f"The model was not calibrated, and nothing was changed. {TOO_LITTLE}")
    if names := ", ".join(model.classes[label] for label in labelled.unlabelled):
        log.warning(
            f"These labels lack some of the model's classes: {names}. Those get only rough "
            "probabilities, and no recall promise or count interval."
        )
    metrics = Metrics(detected.calibration_summary(calibration))
    if files:
        _store(*files, calibration)
    return calibration, metrics, files[1].absolute() if files else model.file


def _known_appearance(detected: Detected) -> UsualAppearance | None:
    """Return the appearance that the model knows, unless the scenes are of another kind."""
    known = detected.model.calibration and detected.model.calibration.familiarity
    return known.appearance if known and known.resembles(detected.found) else None


def _source_and_target(model: TrainedDetector, out: AnyPath) -> tuple[Path, Path]:
    """Return the model's file and the one to write, which is either that same file or a new one."""
    if model.file is None:
        raise UsageError("This model has no file to copy. Leave out `out`, and call `save`.")
    stored, weights = read_model(model.file)[0], model.network.state_dict()
    if stored.keys() != weights.keys() or not all(
        torch.equal(stored[name], values.cpu()) for name, values in weights.items()
    ):
        raise UsageError(
            f"{model.file} no longer holds this model's weights. Leave out `out`, and call `save`."
        )
    target = Path(out) if Path(out).is_file() else model_target(out)
    if target.exists() and not target.samefile(model.file):
        raise UsageError(f"{target} exists. Choose another --out.")
    require_writable(target.parent)
    return model.file, target


def _store(source: Path, target: Path, new: Calibration) -> None:
    """Copy a model file with a new calibration. If that replaces another, the old file is kept."""
    earlier = ranks.on_first(lambda: target.exists() and read_fields(target).get("calibration"))
    if earlier and checked_field(target, earlier, Calibration) != new:
        backup = ranks.on_first(lambda: _backup(source))
        log.info(f"The model with its earlier calibration is kept as {backup}.")
    ranks.on_first(lambda: copy_model(source, target, calibration=asdict(new)))
    log.info(f"The calibrated model is {target}.")


def _backup(model: Path) -> Path:
    """Return a new copy of the model, made beside it."""
    copies = (model.with_stem(f"{model.stem}.before-calibration-{n}") for n in count(1))
    copy = next(path for path in copies if not path.exists())
    with whole(copy) as partial:
        shutil.copyfile(model, partial)
    return copy
