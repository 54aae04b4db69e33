"""The arguments and options that several commands share. Nothing here imports torch."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from rs_engine.allocator import keep_large_blocks
from rs_engine.choices import Precision, Runtime
from rs_engine.config.model_paths import model_path
from rs_engine.errors import UsageError

if TYPE_CHECKING:
    from rs_engine.detection.model import DetectionModel

Command = Callable[..., None]
Load = Callable[..., "DetectionModel"]
"""An app's `load`, with any options of the app's own already given."""


def existing(given: Any) -> Any:
    """Return the path or paths, or refuse one that is missing, before torch is imported."""
    for path in given if isinstance(given, list) else [given]:
        if path is not None and not Path(path).exists():
            raise UsageError(f"{path}: no such file or folder. Check the path.")
    return given


def existing_model(given: Path | None) -> Path | None:
    """Return the model file that a path names, which must exist."""
    return given and model_path(given)


Model = Annotated[
    Path, Argument(help="A model file, or the run folder that holds it.", callback=existing_model)
]
Data = Annotated[Path, Argument(help="A labelled dataset's folder or file.", callback=existing)]
Images = Annotated[list[Path], Argument(help="Images, or folders of them.", callback=existing)]
Sets = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change a setting. Repeatable.")
]
Bands = Annotated[
    str | None,
    Option(
        metavar="R,G,B,...",
        help="The bands to read, counted from 1, colours first. One alone is grey.",
    ),
]
Gsd = Annotated[
    float | None,
    Option(
        help="The images' resolution, in metres a pixel.", show_default="from the georeferencing"
    ),
]
Split = Annotated[str | None, Option(help="The split to score.", show_default="val")]
FailureThreshold = Annotated[
    float | None,
    Option(
        min=0,
        max=1,
        help="The lowest score that counts in the tables of mistakes.",
        show_default="a calibrated model's best, or else 0.5",
    ),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
DeviceOption = Annotated[
    str, Option(metavar="NAME", help="cpu, cuda, cuda:1, mps or another of PyTorch's devices.")
]
Devices = Annotated[
    int | None, Option(min=1, max=64, help="How many GPUs, or CPU processes.", show_default="1")
]
PrecisionOption = Annotated[
    Precision, Option(case_sensitive=False, help="auto is the fastest that the device has.")
]


def label_options(
    labels: Annotated[
        str | None,
        Option(
            help="Which labels to read, if there are several sets: a format, or a part of the "
            "name of a folder, file or layer."
        ),
    ] = None,
    areas: Annotated[
        Path | None,
        Option(help="A map layer of the labelled areas. Only those are used.", callback=existing),
    ] = None,
    class_field: Annotated[
        str | None, Option(help="A map layer's field of class names.", show_default="class")
    ] = None,
    outlines: Annotated[
        bool, Option("--outlines", help="Fit oriented boxes to COCO's polygons and masks.")
    ] = False,
    point_size: Annotated[
        str | None,
        Option(
            metavar="SIZE", help="For labels that are points: an object's width, as 4m or 12px."
        ),
    ] = None,
) -> dict[str, Any]:
    """Return the options of every command that reads labels, as keyword arguments."""
    return locals()


def run_options(
    out: Annotated[
        Path | None, Option(help="The run folder.", show_default="a new one under runs")
    ] = None,
    minutes: Annotated[float | None, Option(help="Train for this many minutes.")] = None,
    steps: Annotated[int | None, Option(help="Train for this many steps.")] = None,
    epochs: Annotated[float | None, Option(help="Train for this many epochs.")] = None,
    config: Annotated[
        Path | None, Option(help="A YAML file of settings.", callback=existing)
    ] = None,
    settings: Sets = None,
    seed: Annotated[
        int | None, Option(help="Fixes the random choices, so that a run can be repeated.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Go on from the run's checkpoint.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run.")] = False,
    tensorboard: Annotated[bool, Option("--tensorboard", help="Log to TensorBoard too.")] = False,
    device: DeviceOption = "auto",
    devices: Devices = None,
    precision: PrecisionOption = Precision.AUTO,
) -> dict[str, Any]:
    """Return the options of every command that trains, as keyword arguments."""
    return locals() | {"settings": assigned(settings)}


@dataclass(frozen=True)
class Loading:
    """The options of every command that runs a trained detector."""

    bands: Bands = None
    gsd: Gsd = None
    tta: Annotated[
        bool, Option("--tta", help="Search in 8 flips and turns: more exact, but 8 times the work.")
    ] = False
    runtime: Annotated[
        Runtime, Option(case_sensitive=False, help="What runs the network. openvino suits a CPU.")
    ] = Runtime.TORCH
    sets: Sets = None
    device: DeviceOption = "auto"
    devices: Devices = None
    precision: PrecisionOption = Precision.AUTO

    @property
    def reading(self) -> dict[str, Any]:
        """The keyword arguments that say how to read the images."""
        return {"gsd": self.gsd, "bands": band_numbers(self.bands)}

    def open(self, load: Load, model: Path) -> "DetectionModel":
        """Prepare this process for predicting, start any others, and return the model."""
        from rs_engine.lifecycle.start import start_processes

        keep_large_blocks()
        start_processes(self.device, self.devices, self.precision)
        chosen = {"tta": self.tta, "runtime": self.runtime, "settings": assigned(self.sets)}
        return load(model, self.device, self.precision, **chosen)


def band_numbers(bands: str | None) -> list[int] | None:
    """Return the numbers in the text of `--bands`."""
    words = re.findall(r"[^\s,;]+", bands or "")
    if bands and not (words and all(word.isdecimal() and int(word[:9]) for word in words)):
        raise UsageError(f"--bands {bands}: give numbers of bands, counted from 1, as in 3,2,1.")
    return [int(word[:9]) for word in words] or None


def listed(names: str) -> list[str]:
    """Return the names in a text that separates them by commas."""
    return [name.strip() for name in names.split(",") if name.strip()]


def adding(*makers: Callable[..., Any]) -> Callable[[Command], Command]:
    """Return a decorator that gives a command the options that each of the `makers` takes.

    The makers' results become the command's first arguments.
    """
    groups = [inspect.signature(maker).parameters for maker in makers]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def extended(*others: Any, **given: Any) -> None:
            taken = [{name: given.pop(name) for name in group} for group in groups]
            made = [maker(**options) for maker, options in zip(makers, taken, strict=True)]
            command(*made, *others, **given)

        signature = inspect.signature(command)
        parameters = [*signature.parameters.values()][len(makers) :]
        parameters += [option for group in groups for option in group.values()]
        vars(extended)["__signature__"] = signature.replace(parameters=parameters)
        extended.__annotations__ = {option.name: option.annotation for option in parameters}
        return extended

    return decorate


def assigned(assignments: list[str] | None) -> dict[str, Any]:
    """Return the settings in the texts of `--set`."""
    from rs_engine.config.overrides import parse_assignments

    return parse_assignments(assignments or ())
