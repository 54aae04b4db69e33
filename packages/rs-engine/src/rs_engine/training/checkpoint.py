"""The checkpoint of an unfinished run: its weights, optimiser state, history and recipe."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from rs_engine.config.model_file import checked_field, read_fields, read_model, write_tensors
from rs_engine.config.settings import dotted
from rs_engine.errors import UsageError
from rs_engine.training.history import History
from rs_imagery.words import counted

CHECKPOINT_FILE, CHECKPOINT_KIND = "checkpoint.safetensors", "checkpoint"
# These may change on resuming. The areas that `data.areas` names are compared as part of the data.
_FREE_SETTINGS = ("train.checkpoint_minutes", "train.workers", "train.tensorboard", "data.areas")
_MOST_LISTED = 5  # changes in one message


@dataclass(frozen=True)
class Recipe:
    """The settings, data and options of a run, which must be the same when it is resumed."""

    settings: dict[str, Any]
    data: dict[str, str]  # a checksum for each named input, such as an image with its labels
    options: dict[str, Any]  # the options that are not settings, such as the preset
    model: dict[str, Any] = field(default_factory=dict)  # the model file's fields, never compared

    def refuse_changes(self, now: "Recipe") -> None:
        """Raise a `UsageError` that lists the differences, if the recipe `now` has any."""
        # Changed data also changes the settings that are fitted to it, so it is listed first.
        changes = []
        for name in self.data | now.data:
            if name not in now.data or name not in self.data:
                changes.append(f"{name} is {'new' if name in now.data else 'missing'}")
            elif self.data[name] != now.data[name]:
                changes.append(f"{name} has changed")
        # A setting that is newer than the checkpoint has no earlier value to compare.
        before = dotted(self.settings) | {name: self.options.get(name) for name in now.options}
        for name, value in (dotted(now.settings) | now.options).items():
            if name not in _FREE_SETTINGS and before.get(name, value) != value:
                changes.append(f"{name} was {before[name]}, and is now {value}")
        if not changes and list(self.data) != list(now.data):
            changes.append("the images are in another order")
        if unlisted := changes[_MOST_LISTED:]:
            changes[_MOST_LISTED:] = [f"and {counted(len(unlisted), 'more difference')}"]
        if changes:
            raise UsageError(
                f"Cannot resume the run: {'; '.join(changes)}. Undo that, or start a new run. "
                "For a detector, the init option can start it from this run's checkpoint."
            )


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint file, and the recipe of the run that it belongs to."""

    path: Path
    recipe: Recipe
    written: bool = True  # False for a new run, which ignores any file that is already there

    @classmethod
    def find(cls, folder: Path) -> "Checkpoint | None":
        """Return the checkpoint in a run's folder, or None if it has none."""
        if not (path := folder / CHECKPOINT_FILE).exists():
            return None
        return cls(path, checked_field(path, _fields(path).get("recipe"), Recipe))

    @property
    def steps(self) -> int:
        """The number of steps that the run had taken when the file was written."""
        return checked_field(self.path, _fields(self.path).get("history"), History).steps

    def save(self, model: nn.Module, optimiser: torch.optim.Optimizer, history: History) -> None:
        """Write the checkpoint. The previous file is replaced only once the new one is complete."""
        tensors = {f"model/{name}": value for name, value in model.state_dict().items()}
        for name, parameter in model.named_parameters():
            state = optimiser.state.get(parameter, {})
            tensors |= {f"optimiser/{name}/{key}": value for key, value in state.items()}
        for part in ("clock", "losses"):
            for n, (name, values) in enumerate(getattr(history, part).items()):
                tensors[f"{part}/{n:04}/{name}"] = torch.tensor(values, dtype=torch.float64)
        counts = asdict(replace(history, clock={}, losses={}))
        try:
            write_tensors(
                self.path, tensors, CHECKPOINT_KIND, recipe=asdict(self.recipe), history=counts
            )
        except OSError as error:
            raise OSError(
                f"Cannot write {self.path}: {error.strerror}. Any earlier checkpoint is intact. "
                "Free some disk space, and use --resume (in Python, resume=True)."
            ) from None

    def restore(self, model: nn.Module, optimiser: torch.optim.Optimizer) -> History:
        """Load the saved state into the model and the optimiser, and return the history."""
        if not self.written:
            return History()
        tensors, fields = read_model(self.path, CHECKPOINT_KIND)
        history = checked_field(self.path, fields.get("history"), History)
        try:
            model.load_state_dict(_with_prefix("model", tensors))
        except RuntimeError:
            raise UsageError(
                f"Cannot resume, because the network's layers are not those in {self.path}. "
                "Undo the change to them, or start a new run."
            ) from None
        for name, parameter in model.named_parameters():
            for key, value in _with_prefix(f"optimiser/{name}", tensors).items():
                # Fused optimisers need the state in the same memory layout as its parameter.
                state = torch.empty_like(parameter) if value.shape == parameter.shape else value
                optimiser.state[parameter][key] = state.to(parameter.device).copy_(value)
        for part in ("clock", "losses"):
            for name, values in sorted(_with_prefix(part, tensors).items()):
                getattr(history, part)[name.partition("/")[2]] = values.tolist()
        return history


def read_unfinished(path: Path, *kinds: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the weights and fields of the model in a checkpoint, as `read_model` would."""
    tensors, fields = read_model(path, CHECKPOINT_KIND)
    model = checked_field(path, fields.get("recipe"), Recipe).model
    if model.get("kind") not in kinds:
        raise UsageError(f"{path} is not a checkpoint of {' or '.join(kinds)}. Give one that is.")
    return _with_prefix("model", tensors), model


def _fields(path: Path) -> dict[str, Any]:
    """Return the fields of a checkpoint. If it is unreadable, the error says how to start over."""
    try:
        return read_fields(path, CHECKPOINT_KIND)
    except UsageError as error:
        cause = str(error).rpartition(". ")[0]  # Its last sentence is advice for model files.
        remedy = "To start again, use --overwrite (in Python, overwrite=True)."
        raise UsageError(f"{cause}, so the run cannot be resumed. {remedy}") from None


def _with_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the tensors that are named `prefix/NAME`, by `NAME`."""
    prefix += "/"
    return {name.removeprefix(prefix): tensors[name] for name in tensors if name.startswith(prefix)}
