"""What a user asks of a detection run: a preset, a model to start from, and changes to both."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic

import torch
from torch import Tensor

from rs_engine.config.model_file import BACKBONE_KIND, checked_field, read_fields, read_model
from rs_engine.config.model_paths import model_path
from rs_engine.config.overrides import Layer, layered
from rs_engine.config.settings import changed
from rs_engine.detection.app import (
    DetectionApp,
    Modules,
    Transfer,
    check_modules,
    module_names,
    settings_type,
)
from rs_engine.detection.network import MakeModule
from rs_engine.detection.settings import DetectionSettings, M, RequestedData, RequestedSettings
from rs_engine.detection.trained import TrainedDetector
from rs_engine.errors import UsageError
from rs_engine.lifecycle.demo import shortened_for_demo
from rs_engine.lifecycle.hold_out import stored_learned
from rs_engine.task import Samples
from rs_engine.training.checkpoint import CHECKPOINT_KIND, read_unfinished
from rs_imagery import fingerprint, merge_classes
from rs_imagery.files.paths import AnyPath

_FINE_TUNING_RATE = 0.2  # of the preset's rate, which suits untrained heads
_TYPICAL_WINDOWS, _DEMO_MINUTES = 8, 1
DEFAULT_PRESET, _ONE_STAGE_PRESET = "small", "fast"


@dataclass(frozen=True)
class Start:
    """The stored detector that a run starts from."""

    path: Path
    transfer: Transfer[Any]
    settings: DetectionSettings[Any]
    classes: tuple[str, ...]
    weights: dict[str, Tensor]
    learned: frozenset[str]

    @classmethod
    def read(cls, path: Path, transfer: Transfer[Any]) -> "Start":
        """Return the detector in a model file or a checkpoint."""
        read = read_unfinished if read_fields(path)["kind"] == CHECKPOINT_KIND else read_model
        weights, fields = read(path, *transfer.kinds)
        settings = checked_field(path, fields.get("settings"), settings_type(transfer.model_type))
        classes = checked_field(path, fields.get("classes"), tuple[str, ...])
        return cls(path, transfer, settings, classes, weights, stored_learned(path, fields))

    def adapt(self, preset: RequestedSettings[M]) -> RequestedSettings[M]:
        """Return the preset with this detector's layers, and a learning rate for fine-tuning."""
        try:
            preset = preset.with_model(self.transfer.settings(preset.model, self.settings.model))
        except ValueError as error:
            raise UsageError(
                f"{self.path} does not suit this preset: {error}. Leave out --preset."
            ) from None
        rate = preset.train.learning_rate * _FINE_TUNING_RATE
        return changed(preset, {"train.learning_rate": rate})

    def kept_classes(self, data: RequestedData) -> tuple[str, ...]:
        """Return the classes that a run with these settings keeps, under their new names."""
        ignored = {*merge_classes(self.classes, data.ignore)[1]}
        kept = (name for label, name in enumerate(self.classes) if label not in ignored)
        return merge_classes([], map(data.new_name, kept))[0] if data.keep_classes else ()

    def kept_sizes(self, settings: RequestedSettings[M]) -> dict[str, Any]:
        """Return the defaults under which the kept classes appear at their known sizes."""
        if not settings.data.keep_classes:
            return {}
        return {"data.scale": self.settings.data.scale, "data.gsd": self.settings.data.gsd}

    def fill(self, model: TrainedDetector, samples: Samples) -> str:
        """Copy the stored weights into the model, and return a note on what starts anew."""
        windows = torch.stack([samples[index][0] for index in range(_TYPICAL_WINDOWS)])
        images = model.detector.hardware.place_pixels(windows)
        classes = [model.settings.data.new_name(name) for name in self.classes]
        try:
            new = self.transfer.weights(model.network, model.classes, self.weights, classes, images)
        except ValueError as error:
            raise UsageError(
                f"{self.path} does not fit these settings: {error}. With --init, leave the "
                "backbone and the layers' sizes as they are."
            ) from None
        name = "/".join(self.path.parts[-2:])
        return f"Starting from {name}." + (f" New: {', '.join(new)}." if new else "")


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
    init: AnyPath | None = None,
    modules: Mapping[str, MakeModule] = {},
    demo: bool = False,
) -> Request[M]:
    """Return the preset, changed first by `init` and the `modules`, and then by the `layers`."""
    if (settings := app.presets.get((preset or DEFAULT_PRESET).lower())) is None:
        raise UsageError(f"There is no preset {preset!r}. Choose from: {', '.join(app.presets)}.")
    one_stage = app.presets.get(_ONE_STAGE_PRESET, settings)
    kind = one_stage.model_dump()["model"].get("kind")
    if not preset and any(changes.get("model.kind") == kind for changes, _ in layers):
        settings = one_stage
    if demo and settings.train.minutes:
        settings = shortened_for_demo(settings, _DEMO_MINUTES)
    options, start, fixed = {"--preset": preset.lower()} if preset else {}, None, dict[str, Any]()
    if init:
        file = model_path(init)
        fields = read_fields(file, *app.transfer.kinds, BACKBONE_KIND, CHECKPOINT_KIND)
        options["--init"] = f"the file {fingerprint(file)}"
        if fields["kind"] != BACKBONE_KIND:
            start = Start.read(file, app.transfer)
            if not preset and start.settings.model.one_stage:
                settings = one_stage
            settings = start.adapt(settings)
        elif "backbone" in modules:
            raise UsageError(
                f"{file} is a backbone, so it cannot go with backbone=. Give only one."
            )
        else:
            defaults, fixed = settings.model.backbone_from_file(fields.get("name", ""), str(file))
            settings = changed(settings, defaults)
    settings = settings.with_model(settings.model.with_custom_modules(module_names(modules)))
    check_modules(str(init), settings.model.custom_modules, modules)
    # The starting model's own settings.yaml may name another kind than it becomes here.
    layers = [_without(layer, [*fixed, *["model.kind"] * bool(start)], modules) for layer in layers]

    def implied(now: RequestedSettings[M]) -> dict[str, Any]:
        points = now.data.point_size or (start and start.settings.data.points)
        defaults = {
            **now.model.implied_defaults(),
            **(now.model.point_defaults() if points else {}),
        }
        return defaults | (start.kept_sizes(now) if start else {})

    settings = layered(changed(settings, fixed), layers, implied)
    return Request(app, settings, layers, options, start, modules)


def _without(layer: Layer, fixed: Collection[str], modules: Modules) -> Layer:
    """Return a layer without the `fixed` settings, and those of the parts that `modules` replace.

    A file may be a baseline's settings.yaml, so only a setting that was given by name is refused.
    """
    changes, file = layer
    replaced = [name for name in changes if name.removeprefix("model.").split(".")[0] in modules]
    if replaced and not file:
        raise UsageError(f"{replaced[0]} does not apply to a module of your own. Leave it out.")
    return {name: value for name, value in changes.items() if name not in {*fixed, *replaced}}, file
