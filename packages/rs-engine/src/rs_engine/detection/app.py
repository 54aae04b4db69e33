"""What an app hands to the engine, and making or loading a model with it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, Generic

import torch
from torch import Tensor

from rs_engine.config.model_file import checked_field, read_model, rebuilt
from rs_engine.config.model_paths import model_path
from rs_engine.config.overrides import as_changes
from rs_engine.config.settings import Changes, changed, dotted
from rs_engine.detection.confidence.calibration import Calibration
from rs_engine.detection.inference.detector import SceneDetector
from rs_engine.detection.inference.runtime import OpenVINONetwork
from rs_engine.detection.inference.scaling import Scaling
from rs_engine.detection.model import DetectionModel
from rs_engine.detection.network import MakeModule
from rs_engine.detection.settings import MOST_ENLARGEMENT, DetectionSettings, M, RequestedSettings
from rs_engine.detection.trained import TrainedDetector
from rs_engine.errors import UsageError, building
from rs_engine.hardware import Hardware
from rs_engine.lifecycle.hold_out import stored_learned
from rs_engine.messages import log
from rs_engine.task import Task
from rs_imagery import Raster, Scene

OpenScenes = Sequence[tuple[Scene, Raster]]
Modules = Mapping[str, MakeModule]
"""The user's own `backbone` or `neck`, or both."""

_READING_SETTINGS = ("rename", "ignore", "bands", "levels", "dota_enlargement", "square_pixels")


@dataclass(frozen=True)
class Transfer(Generic[M]):
    """How an app starts training from a stored model.

    Attributes:
        kinds: The apps whose models it can start from.
        model_type: The type of those models' `model` settings.
        settings: Takes the preset's and the stored `model` settings, and returns those to build.
        weights: Takes a network, its classes, the stored weights, the stored classes and some
            training windows. It fills the network, and names the parts that start anew.
    """

    kinds: tuple[str, ...]
    model_type: Any
    settings: Callable[[M, Any], M]
    weights: Callable[
        [Any, Sequence[str], Mapping[str, Tensor], Sequence[str], Tensor], Sequence[str]
    ]


@dataclass(frozen=True)
class DetectionApp(Generic[M]):
    """The choices that make a detection app. `M` is the type of its `model` settings.

    Attributes:
        name: The app's command, and the `kind` of its model files.
        model_type: `M` as a value, against which stored settings are checked.
        presets: The settings that `--preset` chooses from.
        build: Takes the `model` settings, the number of classes, whether to fetch pretrained
            weights, and any `backbone=` or `neck=`. It returns a `Network`.
        task: Takes an untrained model, the training scenes, the validation scenes, and any reason
            not to calibrate on those.
        transfer: How `--init` takes over a stored model.
    """

    name: str
    model_type: Any
    presets: Mapping[str, RequestedSettings[M]]
    build: Callable[..., Any]
    task: Callable[[TrainedDetector, OpenScenes, OpenScenes, str], Task]
    transfer: Transfer[M]

    def resolved(self, requested: RequestedSettings[M], fitted: Changes) -> DetectionSettings[M]:
        """Return a model's settings, given the `fitted` value of everything that is `auto`."""
        tree = changed(requested, fitted).model_dump()
        return settings_type(self.model_type).model_validate(tree)

    def create(
        self,
        settings: DetectionSettings[M],
        classes: tuple[str, ...],
        hardware: Hardware,
        fetch_weights: bool = True,
        modules: Mapping[str, MakeModule] = {},
    ) -> DetectionModel:
        """Return an untrained model, whose first weights follow from the seed."""
        torch.manual_seed(settings.train.seed)
        weights = "model.backbone.pretrained"
        with building("The model cannot be built", weights, f"go without: {weights}=false"):
            network = self.build(settings.model, len(classes), fetch_weights, **modules)
        return self.assemble(network, settings, classes, hardware)

    def assemble(
        self,
        network: Any,
        settings: DetectionSettings[M],
        classes: tuple[str, ...],
        hardware: Hardware,
    ) -> DetectionModel:
        """Return a model around an existing `Network`, which is moved to the device."""
        scaling = Scaling(settings.data)
        detector = SceneDetector(hardware.place_model(network), settings, hardware, scaling)
        return DetectionModel(self.name, classes, detector)

    def load(
        self,
        path: str | PathLike[str],
        hardware: Hardware,
        changes: Changes | None = None,
        modules: Mapping[str, MakeModule] = {},
        compiled: bool = False,
    ) -> DetectionModel:
        """Return the model in a file or a run folder, with `changes` to its settings.

        If it is `compiled`, it runs in OpenVINO.
        """
        weights, fields = read_model(file := model_path(path), self.name)
        classes = checked_field(file, fields.get("classes"), tuple[str, ...])
        stored = checked_field(file, fields.get("settings"), settings_type(self.model_type))
        settings = _adjusted(stored, changes := as_changes(changes))
        check_modules(str(file), needed := settings.model.custom_modules, modules)
        for role, name in module_names(modules).items() - needed.items():
            log.warning(f"{file} was trained with the {role} {needed[role]}, not with {name}.")
        network = rebuilt(
            file,
            lambda: self.build(settings.model, len(classes), False, **modules),
            weights,
            "Give the modules that it was trained with." if modules else "Get it again.",
        )
        bands = settings.data.bands if "data.bands" in changes else None
        detector = self.assemble(network, settings, classes, hardware).detector.reading(bands=bands)
        if compiled:
            detector = replace(detector, runtime=OpenVINONetwork(network, settings, hardware))
        calibration = fields.get("calibration")
        calibration = calibration and checked_field(file, calibration, Calibration)
        learned = stored_learned(file, fields)
        return DetectionModel(self.name, classes, detector, calibration, learned, file.absolute())


def settings_type(model_type: Any) -> type[DetectionSettings[Any]]:
    """Return the type of the resolved settings whose `model` section has this type."""
    return DetectionSettings[model_type]


def module_names(modules: Modules) -> dict[str, str]:
    """Return the name of each module's class or function, looking through any `partial`."""
    makers = {role: getattr(make, "func", make) for role, make in modules.items()}
    return {role: getattr(make, "__name__", type(make).__name__) for role, make in makers.items()}


def check_modules(source: str, needed: Mapping[str, str], given: Modules) -> None:
    """Refuse unless the user has given exactly the custom modules that a model needs."""
    if missing := {role: name for role, name in needed.items() if role not in given}:
        arguments = ", ".join(f"{role}={name}" for role, name in missing.items())
        raise UsageError(
            f"{source} was trained with a custom {' and '.join(missing)}, and model files hold no "
            f"code. Pass the same again, which only Python can do: {arguments}."
        )
    for role in given.keys() - needed.keys():
        raise UsageError(f"{source} was not trained with a custom {role}. Leave out {role}=.")


def _adjusted(settings: DetectionSettings[M], changes: Changes) -> DetectionSettings[M]:
    """Return a trained model's settings with changes, which must leave its weights valid."""
    allowed = [*settings.search_settings(), *settings.model.draw_settings()]
    allowed += [f"data.{name}" for name in _READING_SETTINGS]
    if fixed := (changes.keys() & dotted(settings.model_dump())) - set(allowed):
        raise UsageError(
            f"{min(fixed)} cannot change after training. A trained model can change only "
            f"{', '.join(allowed)}."
        )
    if changes.get("data.gsd") and not settings.data.dota_enlargement:  # Resampling is wanted.
        changes = {"data.dota_enlargement": MOST_ENLARGEMENT, **changes}
    return changed(settings, changes)
