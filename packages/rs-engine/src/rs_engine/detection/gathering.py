"""From a preset, `--init` and the user's choices to a detection run's settings."""

from collections.abc import Sequence
from pathlib import Path

from rs_engine.demo import shortened_for_demo
from rs_engine.detection.app import DetectionApp
from rs_engine.detection.settings import DetectionSettings, M
from rs_engine.detection.start import Start
from rs_engine.errors import UsageError
from rs_engine.model_file import BACKBONE_KIND, model_kind, model_path, read_fields
from rs_engine.settings import Layer, changed, layered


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
        raise UsageError(f"There is no preset {preset!r}. Choose {' or '.join(app.presets)}.")
    if demo and settings.train.minutes:
        settings = shortened_for_demo(settings)
    if init is None:
        return layered(settings, layers, app.implied), None
    path = model_path(init)
    if app.transfer and model_kind(path, *app.transfer.kinds, BACKBONE_KIND) != BACKBONE_KIND:
        start = Start.read(path, app.transfer, settings)
        return layered(start.preset, layers, app.implied), start
    name = read_fields(path, BACKBONE_KIND).get("name")
    backbone = {"model.backbone.name": name, "model.backbone.pretrained": str(path)}
    # Distilled features are a rougher start than published ones, so all of them keep learning.
    settings = changed(settings, {"model.backbone.frozen_stages": 0}, "--init")
    return layered(settings, [*layers, (backbone, "--init")], app.implied), None
