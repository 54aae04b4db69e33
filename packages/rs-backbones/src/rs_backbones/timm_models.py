"""Building a timm model by name, with its pretrained weights whole or not at all."""

from typing import Any

import timm
import torch


class WeightsUnavailableError(OSError):
    """Pretrained weights could be neither downloaded nor read."""


def check_name(name: str) -> None:
    # A hub or folder prefix would make a stored model reach outside its file when it loads.
    if ":" in name or not timm.is_model(name):
        raise ValueError(f"timm has no model called {name!r}; timm.list_models() gives the names")


def create(name: str, pretrained: bool | str, **options: Any) -> Any:
    """A model that is known to build with these `options`, so that only its weights can fail."""
    if isinstance(pretrained, str):
        options["pretrained_cfg_overlay"] = {"file": pretrained}
    try:
        model = timm.create_model(name, bool(pretrained), **options)
    except Exception as error:
        raise WeightsUnavailableError(f"Cannot get the weights of {name}: {error}") from error
    if isinstance(pretrained, str):
        # timm only logs the weights that a file lacks. Those stay random, so two loads differ.
        with torch.random.fork_rng(devices=[]):
            again = timm.create_model(name, True, **options)
        if not all(map(torch.equal, model.parameters(), again.parameters())):
            raise WeightsUnavailableError(f"{pretrained} does not hold the weights of {name}")
    return model
