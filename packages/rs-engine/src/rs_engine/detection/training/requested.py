"""From a preset, `--init` and the user's choices to a detection run's settings."""

from collections.abc import Sequence
from pathlib import Path

from rs_engine.config.model_file import BACKBONE_KIND, model_kind, model_path, read_fields
from rs_engine.config.settings import Layer, changed, layered
from rs_engine.detection.app import DetectionApp
from rs_engine.detection.settings import DetectionSettings, M
from rs_engine.detection.training.fine_tuning import Start
from rs_engine.errors import UsageError
from rs_engine.lifecycle.demo import shortened_for_demo
from rs_engine.training.checkpoint import CHECKPOINT_KIND

SET_BY_BACKBONE = ("model.backbone.name", "model.backbone.pretrained")
"""A distilled `--init` decides these, whatever the user's other choices say."""


def gather_settings(
    app: DetectionApp[M],
    preset: str,
    layers: Sequence[Layer],
    init: Path | None = None,
    demo: bool = False,
) -> tuple[DetectionSettings[M], Start[M] | None]:
    """The preset, then what `init` and the user's choices imply, then those choices themselves."""
    settings = app.presets.get(preset.lower())
    if settings is None:
        raise UsageError(f"There is no preset {preset!r}. Choose from: {', '.join(app.presets)}.")
    if demo and settings.train.minutes:
        settings = shortened_for_demo(settings)
    if init is None:
        return layered(settings, layers, app.implied), None
    path = model_path(init)
    others = BACKBONE_KIND, CHECKPOINT_KIND
    if app.transfer and model_kind(path, *app.transfer.kinds, *others) != BACKBONE_KIND:
        start = Start.read(path, app.transfer, settings)
        return layered(start.preset, layers, app.implied), start
    name = read_fields(path, BACKBONE_KIND).get("name")
    backbone = dict(zip(SET_BY_BACKBONE, (name, str(path)), strict=True))
    # Distilled features are a rougher start than published ones, so all of them keep learning.
    settings = changed(settings, {"model.backbone.frozen_stages": 0}, "--init")
    return layered(settings, [*layers, (backbone, "--init")], app.implied), None
