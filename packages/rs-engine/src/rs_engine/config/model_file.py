"""The model file: weights and their description in one `.safetensors` file, with no code."""

import hashlib
import json
import os
import textwrap
from collections import Counter
from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import torch
from pydantic import TypeAdapter, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import load, save
from torch import Tensor, nn

from rs_engine.config.migration import FORMAT_VERSION, Fields, migrate
from rs_engine.config.model_paths import model_path, model_target
from rs_engine.config.settings import first_problem
from rs_engine.errors import UsageError
from rs_imagery import Record, whole

T = TypeVar("T")
Module = TypeVar("Module", bound=nn.Module)

BACKBONE_KIND = "backbone"
_NO_WEIGHTS = ("optimiser/", "clock/", "losses/")  # in a checkpoint
_DETECTOR_PARTS = ("backbone", "neck", "rpn", "head")


def write_model(path: Path, model: nn.Module, kind: str, **fields: Any) -> None:
    """Write a network with its `fields` as JSON, replacing any file at `path`."""
    write_tensors(path, model.state_dict(), kind, **fields)


def save_model(path: str | PathLike[str], write: Callable[[Path], None], overwrite: bool) -> Path:
    """Call `write` for a user's `save`, and return the file. `path` may be a folder.

    Without `overwrite`, it replaces only a file that `save` wrote and that has not changed.
    """
    file = model_target(path)
    with Record(file.parent, "save").saving(file.name, overwrite) as partial:
        write(partial)
    return file


def write_tensors(path: Path, tensors: dict[str, Tensor], kind: str, **fields: Any) -> None:
    """Write tensors with their `fields`. An older file stays whole until the new one is."""
    # Copies, since safetensors refuses a layer that a network uses in two places.
    packed = {name: value.to("cpu", copy=True).contiguous() for name, value in tensors.items()}
    _write(path, packed, {"format_version": str(FORMAT_VERSION), "kind": kind}, fields)


def copy_model(source: Path, target: Path, **fields: Any) -> None:
    """Copy a model file, replacing these `fields`. `target` may be `source` itself."""
    with safe_open(source, "pt") as file:
        metadata = file.metadata()
    _write(target.resolve(), load(source.read_bytes()), metadata, fields)


def _write(
    path: Path, weights: dict[str, Tensor], metadata: dict[str, str], fields: dict[str, Any]
) -> None:
    encoded = {name: json.dumps(value) for name, value in fields.items()}
    with whole(path) as partial, partial.open("wb") as file:
        file.write(save(weights, metadata | encoded))
        file.flush()
        os.fsync(file.fileno())  # Or a power cut could leave the new name on an empty file.


def checksum_of(model: nn.Module, *fields: Any) -> str:
    """Return a checksum of a network's weights and these JSON values, the same on every device."""
    weights = torch.cat([value.flatten().float() for value in model.state_dict().values()])
    checksum = hashlib.sha256(weights.cpu().numpy().data)
    checksum.update(json.dumps(fields, sort_keys=True).encode())
    return checksum.hexdigest()[:16]


def read_model(path: Path, *kinds: str) -> tuple[dict[str, Tensor], Fields]:
    """Return the weights and the fields of a model of one of these `kinds`."""
    weights, fields = _read(path, kinds, with_weights=True)
    _refuse_ruined(path, weights)
    return weights, fields


def _refuse_ruined(path: Path, tensors: dict[str, Tensor]) -> None:
    """Refuse weights that are not finite or are all zeros, which would silently find nothing.

    Single layers start as zeros on purpose, but never a whole part, nor most of the weights.
    """
    weights = {n: t for n, t in tensors.items() if not n.startswith(_NO_WEIGHTS)}
    remedy = "Get it again, or train it anew."
    if name := next((n for n, t in weights.items() if not t.isfinite().all()), None):
        raise UsageError(
            f"{path} is damaged: its {name} holds values that are not finite. {remedy}"
        )
    zeros, sizes = Counter[str](), Counter[str]()
    for name, tensor in weights.items():
        if tensor.ndim > 1 and "." in name:
            sizes[part := name.removeprefix("model/").partition(".")[0]] += tensor.numel()
            zeros[part] += 0 if tensor.any() else tensor.numel()
    emptied = any(0 < sizes[part] == zeros[part] for part in _DETECTOR_PARTS)
    if emptied or 2 * zeros.total() > sizes.total():
        raise UsageError(f"{path} is damaged: whole layers of it are only zeros. {remedy}")


def read_fields(path: Path, *kinds: str) -> Fields:
    """Return the fields of a model of one of these `kinds`, or of any, without its weights."""
    return _read(path, kinds, with_weights=False)[1]


def _read(path: Path, kinds: Sequence[str], with_weights: bool) -> tuple[dict[str, Tensor], Fields]:
    path = model_path(path)
    try:
        with safe_open(path, "pt") as file:
            metadata = dict(file.metadata() or {})
            version, found = int(metadata.pop("format_version")), metadata.pop("kind")
            if version > FORMAT_VERSION:
                raise UsageError(f"{path} has the newer format {version}. Upgrade to open it.")
            if kinds and found not in kinds:
                raise UsageError(
                    f"{path} holds a model of kind {found!r}, but this needs one of kind "
                    f"{' or '.join(map(repr, kinds))}. Use it with the app or command that made it."
                )
            fields = {name: json.loads(value) for name, value in metadata.items()}
            migrate(fields, version)
            names = file.keys() if with_weights else ()
            # Copies, as views keep the file mapped, and then Windows cannot replace or delete it.
            return {name: file.get_tensor(name).clone() for name in names}, fields | {"kind": found}
    except UsageError:
        raise
    except (SafetensorError, AttributeError, KeyError, TypeError, ValueError, RecursionError):
        remedy = "Give a run's model.safetensors."
        if path.suffix.lower() == ".pth":
            remedy = "If it is mmrotate's, `fgaa import` makes one from it."
        raise UsageError(f"{path} is damaged, or is not one of our model files. {remedy}") from None


def checked_field(path: Path, field: Any, kind: type[T]) -> T:
    """Return a field of the model at `path` as the type `kind`, or raise a `UsageError`."""
    try:
        return TypeAdapter(kind).validate_python(field)
    except ValidationError as error:
        problem = first_problem(error, field)
        raise UsageError(f"{path} has a damaged description. {problem} Get it again.") from None


def rebuilt(
    path: Path,
    build: Callable[[], Module],
    weights: dict[str, Tensor],
    remedy: str = "Get it again.",
) -> Module:
    """Return the network that `build` makes, with the weights from `path`, in evaluation mode."""
    try:
        with torch.random.fork_rng(devices=[]):
            network = build()
        network.load_state_dict(weights)
    except (ValueError, RuntimeError) as error:
        cause = textwrap.shorten(str(error), 300).rstrip(".")
        raise UsageError(
            f"The weights in {path} do not fit the network ({cause}). {remedy}"
        ) from None
    return network.eval()
