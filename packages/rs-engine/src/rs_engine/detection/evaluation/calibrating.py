"""`calibrate`: fitting a model's probabilities, thresholds and error bars to new images."""

import shutil
from dataclasses import asdict
from itertools import count
from pathlib import Path

from rs_engine import ranks
from rs_engine.cli.printing import print_json
from rs_engine.config.model_file import copy_model, model_target
from rs_engine.detection.confidence.calibration import TOO_LITTLE
from rs_engine.detection.data.options import LabelOptions
from rs_engine.detection.evaluation.scoring import detect_labelled
from rs_engine.detection.evaluation.tables import print_calibration
from rs_engine.detection.model import DetectionModel
from rs_engine.errors import UsageError
from rs_engine.messages import log
from rs_imagery import count_images, require_writable, whole


def calibrate(
    model: DetectionModel,
    path: Path,
    data: Path,
    split: str | None,
    labelling: LabelOptions,
    out: Path | None,
    as_json: bool,
) -> None:
    """Only the calibration changes, in the file at `path` or in a copy of it at `out`."""
    out = model_target(out) if out else path
    if out.exists() and not out.samefile(path):
        raise UsageError(f"{out} exists. Choose another --out.")
    require_writable(out.parent)
    detected = detect_labelled(model, data, split, labelling, training_too=False)
    if (calibration := detected.fit_calibration()) is None:
        raise UsageError(f"{data} is too little, so nothing was changed. {TOO_LITTLE} Label more.")
    if names := [model.classes[label] for label in detected.unlabelled]:
        log.info(
            "Not in these labels, so left with rough probabilities, and with no recall promise or "
            f"count interval: {', '.join(names)}."
        )
    if out.exists() and model.calibration not in (None, calibration):
        copy = ranks.on_first(lambda: _kept(path))
        log.info(f"The model with its earlier calibration is kept as {copy}.")
    ranks.on_first(lambda: copy_model(path, out, calibration=asdict(calibration)))
    summary = detected.calibration_summary(calibration)
    (print_json if as_json else print_calibration)(summary)
    log.info(f"Calibrated on {count_images(detected.scenes)} images: {out}")


def _kept(model: Path) -> Path:
    """Return a new copy of the model, made beside it."""
    copies = (model.with_stem(f"{model.stem}.before-calibration-{n}") for n in count(1))
    copy = next(path for path in copies if not path.exists())
    with whole(copy) as partial:
        shutil.copyfile(model, partial)
    return copy
