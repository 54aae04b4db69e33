"""What a user asks of a detection run: a preset, a model to start from, and changes to both."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic

from rs_engine.config.model_file import BACKBONE_KIND, read_fields
from rs_engine.config.model_paths import model_path
from rs_engine.config.overrides import Layer, layered
from rs_engine.config.settings import changed
from rs_engine.detection.app import DetectionApp, Modules, check_modules
from rs_engine.detection.network import MakeModule
from rs_engine.detection.settings import M, RequestedSettings
from rs_engine.detection.training.fine_tuning import Start
from rs_engine.errors import UsageError
from rs_engine.lifecycle.demo import shortened_for_demo
from rs_engine.training.checkpoint import CHECKPOINT_KIND
from rs_imagery import fingerprint

DEFAULT_PRESET = "small"


@dataclass(frozen=True)
class Request(Generic[M]):
    """Everything that decides a run, besides its data and its hardware.

    Attributes:
        settings: The preset with the user's changes.
        layers: Those changes, which a resumed run may repeat but not contradict.
        options: The `--preset` and `--init` that were given, which resuming compares too.
        start: The stored detector to fine-tune.
        modules: The user's own backbone or neck.
        gsd: The resolution of every image, in place of what the files say.
        fitted_to_device: The settings that a GPU may change, since the user has not set them.
    """

    app: DetectionApp[M]
    settings: RequestedSettings[M]
    layers: Sequence[Layer] = ()
    options: dict[str, Any] = field(default_factory=dict)
    start: Start | None = None
    modules: Modules = field(default_factory=dict)
    gsd: float | None = None
    fitted_to_device: Collection[str] = ()


def make_request(
    app: DetectionApp[M],
    preset: str | None,
    layers: Sequence[Layer],
    init: Path | None = None,
    modules: Mapping[str, MakeModule] = {},
    demo: bool = False,
) -> Request[M]:
    """Return the preset, changed first by `init` and the `modules`, and then by the `layers`."""
    if (settings := app.presets.get((preset or DEFAULT_PRESET).lower())) is None:
        raise UsageError(f"There is no preset {preset!r}. Choose from: {', '.join(app.presets)}.")
    if demo and settings.train.minutes:
        settings = shortened_for_demo(settings)
    options, start, fixed = {"--preset": preset.lower()} if preset else {}, None, dict[str, Any]()
    if init:
        file = model_path(init)
        fields = read_fields(file, *app.transfer.kinds, BACKBONE_KIND, CHECKPOINT_KIND)
        options["--init"] = f"the file {fingerprint(file)}"
        if fields["kind"] != BACKBONE_KIND:
            settings = (start := Start.read(file, app.transfer)).adapt(settings)
        elif "backbone" in modules:
            raise UsageError(
                f"{file} is a backbone, so it cannot go with backbone=. Give only one."
            )
        else:
            defaults, fixed = settings.model.backbone_from_file(fields.get("name", ""), str(file))
            settings = changed(settings, defaults)
    names = {role: getattr(make, "__name__", f"My{role.title()}") for role, make in modules.items()}
    settings = settings.with_model(settings.model.with_custom_modules(names))
    check_modules(str(init), settings.model.custom_modules, modules)
    layers = [({n: v for n, v in layer.items() if n not in fixed}, at) for layer, at in layers]
    settings = layered(changed(settings, fixed), layers, lambda now: now.model.implied_defaults())
    return Request(app, settings, layers, options, start, modules)
