"""Command-line options that several commands share."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from rs_engine import ranks
from rs_engine.allocator import keep_large_blocks
from rs_engine.choices import Precision
from rs_engine.errors import UsageError
from rs_engine.messages import log

if TYPE_CHECKING:
    from rs_engine.config.settings import Layer
    from rs_engine.detection.model import DetectionModel
    from rs_engine.hardware import Hardware

Model = Annotated[Path, Argument(help="A model file, or the run folder that holds it.")]
Sets = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change a setting. Repeatable.")
]
Data = Annotated[Path, Argument(help="A dataset, in any of the layouts in docs/formats.md.")]
Bands = Annotated[
    str | None, Option(metavar="R,G,B", help="The bands to read, counted from 1. One for grey.")
]
Gsd = Annotated[
    float | None, Option(help="Metres a pixel.", show_default="from the georeferencing")
]
Split = Annotated[str | None, Option(help="The split to score.", show_default="val")]
FailureThreshold = Annotated[
    float | None,
    Option(min=0, max=1, help="For the tables of mistakes.", show_default="the model's, or 0.5"),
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

Command = Callable[..., None]
Load = Callable[[Path, str, str, list[str]], "DetectionModel"]
"""Takes the model's path, the device, the precision and the `--set` values."""


@dataclass(frozen=True)
class Training:
    """Each field is an option of every command that trains."""

    out: Annotated[
        Path | None, Option(help="The run folder.", show_default="a new one under runs")
    ] = None
    minutes: Annotated[float | None, Option(help="Fit the schedule into this time.")] = None
    steps: Annotated[int | None, Option(help="Train for this many steps.")] = None
    epochs: Annotated[float | None, Option(help="Train for this many epochs.")] = None
    config: Annotated[Path | None, Option(help="A YAML file of settings.")] = None
    sets: Sets = None
    seed: Annotated[int | None, Option(help="Seeds the weights and the data order.")] = None
    resume: Annotated[bool, Option("--resume", help="Go on from the run's checkpoint.")] = False
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run.")] = False
    tensorboard: Annotated[bool, Option("--tensorboard", help="Log to TensorBoard too.")] = False
    device: DeviceOption = "auto"
    devices: Devices = None
    precision: PrecisionOption = Precision.AUTO

    def layers(self, own: Mapping[str, Any]) -> "list[Layer]":
        """The user's choices, with the settings that a command's `own` options name."""
        from rs_engine.config.settings import read_layers

        named = {f"train.{n}": vars(self)[n] for n in ("minutes", "steps", "epochs", "seed")}
        named["train.tensorboard"] = self.tensorboard or None
        return read_layers(self.config, self.sets or [], {**named, **own})


@dataclass(frozen=True)
class Loading:
    """Each field is an option of every command that runs a trained detector."""

    bands: Bands = None
    gsd: Gsd = None
    sets: Sets = None
    device: DeviceOption = "auto"
    devices: Devices = None
    precision: PrecisionOption = Precision.AUTO

    def open(self, load: Load, model: Path) -> "DetectionModel":
        keep_large_blocks()
        launched(self.device, self.devices, self.precision)
        bands = [f"data.bands={band_numbers(self.bands)}"] if self.bands else []
        sets = [*(self.sets or []), *bands]
        return load(model, self.device, self.precision, sets).with_gsd(self.gsd)


def launched(device: str, devices: int | None, precision: Precision) -> "Hardware":
    from rs_engine.devices import device_named, unusable_gpu
    from rs_engine.hardware import Hardware

    chosen = device_named(device)
    ranks.launch(chosen.type, devices)
    if chosen.index is not None and ranks.count() > 1:
        raise UsageError(
            f"Several processes cannot share {chosen}. Give --device {chosen.type}, and choose "
            "the cards with CUDA_VISIBLE_DEVICES."
        )
    if device == "auto" and chosen.type == "cpu" and (problem := unusable_gpu()):
        log.info(problem)
    return Hardware.choose(chosen, precision)


def band_numbers(bands: str | None) -> list[int] | None:
    words = re.findall(r"[^\s,;]+", bands or "")
    if bands and not (len(words) in (1, 3) and all(w.isdecimal() and int(w[:9]) for w in words)):
        raise UsageError(f"--bands {bands}: give one band or three, counted from 1, as in 3,2,1.")
    return [int(word[:9]) for word in words] or None


def listed(names: str) -> list[str]:
    return [name.strip() for name in names.split(",") if name.strip()]


def labels_named(names: Sequence[str], classes: Sequence[str], option: str) -> list[int]:
    known = {name.casefold(): label for label, name in enumerate(classes)}
    for name in names:
        if name.casefold() not in known:
            choices = ", ".join(classes)
            raise UsageError(f"{option}: there is no class {name!r}. Choose from: {choices}.")
    return sorted({known[name.casefold()] for name in names})


def adding(maker: Callable[..., Any]) -> Callable[[Command], Command]:
    """Gives a command the options that `maker` takes, and passes it the result first."""
    extra = inspect.signature(maker).parameters

    def decorate(command: Command) -> Command:
        @wraps(command)
        def extended(*others: Any, **given: Any) -> None:
            command(maker(**{name: given.pop(name) for name in extra}), *others, **given)

        own = inspect.signature(command)
        _, *parameters = (*own.parameters.values(), *extra.values())
        vars(extended)["__signature__"] = own.replace(parameters=parameters)
        extended.__annotations__ = {option.name: option.annotation for option in parameters}
        return extended

    return decorate
