"""Opening a checkpoint of either mmrotate line. Nothing that it names is ever called."""

import re
import warnings
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

# What training logs and optimiser states refer to. None of it is needed, so none of it is built.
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
    """The checkpoint cannot be imported. The message says why, and what would help."""


@dataclass(frozen=True)
class Checkpoint:
    weights: dict[str, Tensor]
    config: str | None
    classes: tuple[str, ...] | None


def read_checkpoint(path: Path) -> Checkpoint:
    content = _load(path)
    weights = _entry(content, "state_dict") or content
    if not isinstance(weights, dict) or not all(isinstance(v, Tensor) for v in weights.values()):
        raise CheckpointError("it holds no weights. Give a checkpoint such as epoch_12.pth")
    # A tensor may be a view that repeats its few stored numbers without end.
    if sum(value.numel() for value in weights.values()) > path.stat().st_size:
        raise CheckpointError("its weights are larger than the file. Download or copy it again")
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
    """Takes any arguments and any state, and keeps none."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def _load(path: Path) -> Any:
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
                    f"opening it would run {foreign[1]}. If you trust it, load it in mmrotate's "
                    "environment and save only its `meta` and `state_dict`"
                ) from None
            raise CheckpointError(
                "it is damaged, or is no PyTorch checkpoint. Download or copy it again"
            ) from None


def _entry(mapping: Any, key: str) -> Any:
    value = mapping.get(key) if isinstance(mapping, dict) else None
    return None if isinstance(value, Tensor) else value
