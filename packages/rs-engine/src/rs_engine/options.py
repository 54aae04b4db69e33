"""Command-line options that several commands share."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from rs_engine.choices import Device, Precision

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
Labels = Annotated[
    str | None,
    Option("--labels", help="Which labels to read: a DOTA folder, or part of COCO files' names."),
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


def adding(loader: Callable[..., Any]) -> Callable[[Command], Command]:
    """Gives a command the options that `loader` takes, and passes it the result as `load`."""
    extra = inspect.signature(loader).parameters

    def decorate(command: Command) -> Command:
        @wraps(command)
        def extended(**given: Any) -> None:
            command(loader(**{name: given.pop(name) for name in extra}), **given)

        own = inspect.signature(command)
        _, *parameters = (*own.parameters.values(), *extra.values())
        vars(extended)["__signature__"] = own.replace(parameters=parameters)
        extended.__annotations__ = {option.name: option.annotation for option in parameters}
        return extended

    return decorate
