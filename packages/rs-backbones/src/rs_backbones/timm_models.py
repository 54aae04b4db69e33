"""Building a timm model by name, and checking that all its pretrained weights were loaded."""

from typing import Any

import timm
import torch


class WeightsUnavailableError(OSError):
    """The error raised when pretrained weights cannot be downloaded or read."""


def check_name(name: str) -> None:
    """Raise `ValueError` unless `name` is a model that is registered with timm."""
    # With a prefix such as `hf-hub:`, opening a model file would read from elsewhere too.
    if ":" in name or not timm.is_model(name):
        raise ValueError(f"timm has no model called {name!r}. timm.list_models() lists the names.")


def create(name: str, pretrained: bool | str, **options: Any) -> Any:
    """Return the timm model `name`, with timm's weights, random ones or those of a file.

    Check first that the model builds with these `options`, since any failure here is raised as a
    `WeightsUnavailableError`.
    """
    if isinstance(pretrained, str):
        options["pretrained_cfg_overlay"] = {"file": pretrained}
    try:
        model = timm.create_model(name, bool(pretrained), **options)
    except Exception as error:
        raise WeightsUnavailableError(
            f"The weights of {name} could not be loaded: {error}"
        ) from error
    if isinstance(pretrained, str):
        # timm only logs the weights that a file lacks. Those stay random, so two loads differ.
        with torch.random.fork_rng(devices=[]):
            again = timm.create_model(name, True, **options)
        if not all(map(torch.equal, model.parameters(), again.parameters())):
            raise WeightsUnavailableError(f"{pretrained} does not hold all the weights of {name}.")
    return model
