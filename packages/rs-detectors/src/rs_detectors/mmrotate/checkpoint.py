"""Reading a checkpoint file of mmrotate 0.3 or 1.x, without calling any code that it names."""

import re
import warnings
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

# Training logs and optimiser states refer to these. We need neither, so `_Inert` stands in.
_UNUSED = (
    "builtins.getattr",
    "mmengine.logging.history_buffer.HistoryBuffer",
    "numpy.dtype",
    "numpy.ndarray",
    *(
        f"numpy.{core}.multiarray.{name}"
        for core in ("core", "_core")
        for name in ("_reconstruct", "scalar")
    ),
)
_MAPPINGS = ("mmcv.utils.config.ConfigDict", "mmengine.config.config.ConfigDict")


class CheckpointError(ValueError):
    """The error raised for a checkpoint that cannot be imported. Its message gives the remedy."""


@dataclass(frozen=True)
class Checkpoint:
    """The parts of an mmrotate checkpoint that an import needs.

    Attributes:

    - `weights`: the tensors, under mmrotate's names.
    - `config`: the config as Python text, or None if the file has none.
    - `classes`: the class names in the order of training, or None if the file has none.
    """

    weights: dict[str, Tensor]
    config: str | None
    classes: tuple[str, ...] | None


def read_checkpoint(path: Path) -> Checkpoint:
    """Return the weights, config and class names of the checkpoint at `path`.

    Raises `CheckpointError` if the file is damaged, has no weights or would run code.
    """
    content = _load(path)
    weights = _entry(content, "state_dict") or content
    if not isinstance(weights, dict) or not all(isinstance(v, Tensor) for v in weights.values()):
        raise CheckpointError("It holds no weights. Give a checkpoint such as epoch_12.pth.")
    # An expanded tensor can claim any size while it stores only a few numbers.
    if sum(value.numel() for value in weights.values()) > path.stat().st_size:
        raise CheckpointError(
            "It claims weights that are larger than the file itself. Download or copy it again."
        )
    meta = _entry(content, "meta")
    config = _entry(meta, "cfg") or _entry(meta, "config")
    about = _entry(meta, "dataset_meta")
    classes = _entry(about, "classes") or _entry(about, "CLASSES") or _entry(meta, "CLASSES")
    if isinstance(classes, str):  # ("ship") for ("ship",)
        classes = [classes]
    named = isinstance(classes, list | tuple) and all(isinstance(name, str) for name in classes)
    return Checkpoint(
        {str(name).removeprefix("module."): value for name, value in weights.items()},
        config if isinstance(config, str) else None,
        tuple(classes) if named else None,
    )


class _Inert:
    """A stand-in for a pickled object, which accepts any arguments and state and keeps none."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def _load(path: Path) -> Any:
    """Return the file's content, in which only tensors and plain values are real."""
    stand_ins: list[Any] = [(_Inert, name) for name in _UNUSED]
    stand_ins += [(OrderedDict, name) for name in _MAPPINGS]
    with (
        path.open("rb") as file,
        torch.serialization.safe_globals(stand_ins),
        warnings.catch_warnings(action="ignore"),
    ):
        try:
            return torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # A damaged pickle can raise nearly anything.
            if foreign := re.search(r"GLOBAL ([\w.]{1,200})", str(error)):
                raise CheckpointError(
                    f"Opening it would run the code {foreign[1]}. If you know that the file is "
                    "safe, load it in mmrotate's environment, and save only its `meta` and "
                    "`state_dict`."
                ) from None
            raise CheckpointError(
                "It is damaged, or it is not a PyTorch checkpoint. Download or copy it again."
            ) from None


def _entry(mapping: Any, key: str) -> Any:
    """Return `mapping[key]`, or None if it is missing or a tensor, or `mapping` is no dict."""
    value = mapping.get(key) if isinstance(mapping, dict) else None
    return None if isinstance(value, Tensor) else value
