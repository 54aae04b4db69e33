"""Command-line options that several commands share."""

import inspect
import re
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from rs_engine.choices import Device, Precision
from rs_engine.errors import UsageError

Model = Annotated[Path, Argument(help="A model file, or the run folder that holds it.")]
Out = Annotated[Path | None, Option(help="The run folder.", show_default="a new one under runs")]
Minutes = Annotated[float | None, Option(help="Fit the schedule into this time.")]
Steps = Annotated[int | None, Option(help="Train for this many steps.")]
Epochs = Annotated[float | None, Option(help="Train for this many epochs.")]
Seed = Annotated[int | None, Option(help="Seeds the weights and the data order.")]
Config = Annotated[Path | None, Option(help="A YAML file of settings.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the run's model.")]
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
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
DeviceOption = Annotated[Device, Option(case_sensitive=False, help="Where to compute.")]
PrecisionOption = Annotated[
    Precision, Option(case_sensitive=False, help="auto is bfloat16 where that is faster.")
]

Command = Callable[..., None]


def training(
    minutes: float | None, steps: int | None, epochs: float | None, seed: int | None
) -> dict[str, Any]:
    """The settings that these options name."""
    return {
        "train.minutes": minutes,
        "train.steps": steps,
        "train.epochs": epochs,
        "train.seed": seed,
    }


def band_numbers(bands: str | None) -> list[int] | None:
    words = re.findall(r"[^\s,;]+", bands or "")
    if bands and not (len(words) in (1, 3) and all(w.isdecimal() and int(w[:9]) for w in words)):
        raise UsageError(f"--bands {bands}: give one band or three, counted from 1, as in 3,2,1.")
    return [int(word[:9]) for word in words] or None


def with_bands(sets: list[str] | None, bands: str | None) -> list[str]:
    return [*(sets or []), *([f"data.bands={band_numbers(bands)}"] if bands else [])]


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
