"""`import`: from an mmrotate checkpoint to a model file."""

from collections.abc import Sequence
from pathlib import Path

from fgaa.app import APP, PAPER
from rs_detectors.mmrotate import CheckpointError, import_checkpoint
from rs_detectors.mmrotate.config import MAX_CHARACTERS
from rs_engine.cli.printing import print_lines
from rs_engine.config.model_file import model_target
from rs_engine.config.settings import changed
from rs_engine.detection.model import DetectionModel
from rs_engine.errors import UsageError
from rs_engine.hardware import Hardware
from rs_engine.messages import log
from rs_imagery import require_writable

_WINDOWS = (128, 8192)


def import_model(
    checkpoint: Path, out: Path, config: Path | None, classes: Sequence[str], overwrite: bool
) -> None:
    path = model_target(out)
    if path.exists() and path.samefile(checkpoint):
        raise UsageError(f"{path} is the checkpoint itself. Choose another --out.")
    if path.exists() and not overwrite:
        raise UsageError(f"{path} exists. Choose another --out, or add --overwrite.")
    require_writable(path.parent)
    try:
        imported = import_checkpoint(checkpoint, _read(config) if config else None, classes)
    except CheckpointError as error:
        raise UsageError(str(error)) from None

    size = imported.image_size or int(PAPER.predict.window)
    window = min(max(size + size % 2, _WINDOWS[0]), _WINDOWS[1])
    overlap = min(int(PAPER.predict.overlap), window // 4)
    sizes = {"window": window, "overlap": overlap}
    changes = {f"{part}.{name}": n for part in ("data", "predict") for name, n in sizes.items()}
    settings = changed(
        PAPER.model_copy(update={"model": imported.settings}), changes, str(checkpoint)
    )
    hardware = Hardware.choose("cpu")
    DetectionModel(APP.name, imported.detector, imported.classes, settings, hardware).save(path)
    log.info(f"Oriented R-CNN on {imported.settings.backbone.name.partition('.')[0]}.")
    log.info(f"Classes: {', '.join(imported.classes)}.")
    log.info(
        f"Images are searched at their own size, in windows of {window} px. If mmrotate resized "
        "yours to fit that, give the same factor with --set data.scale=FACTOR."
    )
    print_lines(f"Model: {path}")


def _read(config: Path) -> str:
    with config.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(MAX_CHARACTERS + 1)
