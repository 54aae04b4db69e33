"""Turning an mmrotate checkpoint into a model."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fgaa.app import APP, PAPER
from rs_detectors.mmrotate import CheckpointError, import_checkpoint
from rs_detectors.mmrotate.config import MAX_CHARACTERS
from rs_engine.config.model_paths import model_target
from rs_engine.config.settings import changed
from rs_engine.detection.model import DetectionModel
from rs_engine.errors import UsageError
from rs_engine.hardware import Hardware
from rs_engine.messages import log
from rs_imagery import require_writable
from rs_imagery.files.paths import AnyPath

_WINDOWS = (128, 8192)


def import_model(
    checkpoint: Path,
    out: AnyPath | None,
    config: Path | None,
    classes: Sequence[str],
    overwrite: bool,
) -> DetectionModel:
    """Return the checkpoint's detector with the `paper` preset's settings, saved to any `out`."""
    for file in filter(None, (checkpoint, config)):
        if not file.exists():
            raise UsageError(f"{file}: no such file. Check the path.")
    if path := model_target(out) if out else None:
        if path.exists() and not overwrite:
            raise UsageError(f"{path} exists. Choose another --out, or add --overwrite.")
        require_writable(path.parent)
    try:
        imported = import_checkpoint(checkpoint, _read(config) if config else None, classes)
    except CheckpointError as error:
        raise UsageError(str(error)) from None

    paper = APP.resolved(PAPER.with_model(imported.settings), {})
    size = imported.image_size or paper.predict.window
    window = min(max(size + size % 2, _WINDOWS[0]), _WINDOWS[1])
    sizes = {"window": window, "overlap": min(paper.predict.overlap, window // 4)}
    changes = {f"{part}.{name}": n for part in ("data", "predict") for name, n in sizes.items()}
    settings = changed(paper, changes, str(checkpoint))
    model = APP.assemble(
        imported.detector.eval(), settings, imported.classes, Hardware.choose("cpu")
    )
    log.info(f"Oriented R-CNN on {imported.settings.backbone.name.partition('.')[0]}.")
    log.info(f"Classes: {', '.join(imported.classes)}.")
    log.info(
        f"Images are searched at their own size, in windows of {window} px. If mmrotate resized "
        "yours to fit that, give the same factor with --set data.scale=FACTOR."
    )
    if path:
        model.write(path)
    return replace(model, file=path)


def _read(config: Path) -> str:
    with config.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(MAX_CHARACTERS + 1)
