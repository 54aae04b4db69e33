"""An unfinished run in one file: the weights, the optimiser, the history, and what it was for."""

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

CHECKPOINT_FILE, CHECKPOINT_KIND = "checkpoint.safetensors", "checkpoint"
FREE_SETTINGS = ("train.checkpoint_minutes", "train.workers", "train.tensorboard", "data.areas")
"""They may change on resuming. The areas themselves are part of the data."""
_NAMED = 5
_FATES = {(True, True): "has changed", (True, False): "is gone", (False, True): "is new"}


@dataclass(frozen=True)
class Recipe:
    """All that must stay the same for a run to go on."""

    settings: dict[str, Any]
    data: dict[str, str]  # a fingerprint for each named input, such as an image with its labels
    options: dict[str, Any]  # those of the command that are no settings
    model: dict[str, Any] = field(default_factory=dict)  # its file's fields, which are not compared

    def refuse_changes(self, now: "Recipe") -> None:
        then, values = dotted(self.settings), dotted(now.settings)
        changes = [
            f"{name} was {then[name]}, and is now {values[name]}"
            for name in values
            if name in then and name not in FREE_SETTINGS and then[name] != values[name]
        ]
        changes += [
            f"{name} was {self.options.get(name)}, and is now {value}"
            for name, value in now.options.items()
            if self.options.get(name) != value
        ]
        # Changed data changes the settings that are fitted to it, so it is named first.
        changes[:0] = [
            f"{name} {_FATES[name in self.data, name in now.data]}"
            for name in {**self.data, **now.data}
            if self.data.get(name) != now.data.get(name)
        ]
        if not changes and list(self.data) != list(now.data):
            changes = ["the images are in another order"]
        if changes:
            more = f"; and {len(changes) - _NAMED:,} more" * (len(changes) > _NAMED)
            raise UsageError(
                f"Cannot resume: {'; '.join(changes[:_NAMED])}{more}. Undo that, or start anew. "
                "A detector's --init takes this run's checkpoint."
            )


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    recipe: Recipe
    written: bool = True  # False at a run's start, whatever file an older run has left

    @classmethod
    def find(cls, folder: Path) -> "Checkpoint | None":
        if not (path := folder / CHECKPOINT_FILE).exists():
            return None
        return cls(path, checked_field(path, _fields(path).get("recipe"), Recipe))

    @property
    def steps(self) -> int:
        return checked_field(self.path, _fields(self.path).get("history"), History).steps

    def save(self, model: nn.Module, optimiser: torch.optim.Optimizer, history: History) -> None:
        """The last one stays whole until this one is."""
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
                f"Cannot write {self.path}: {error.strerror}. Any earlier checkpoint is whole. "
                "Make room, and add --resume."
            ) from None

    def restore(self, model: nn.Module, optimiser: torch.optim.Optimizer) -> History:
        if not self.written:
            return History()
        tensors, fields = read_model(self.path, CHECKPOINT_KIND)
        history = checked_field(self.path, fields.get("history"), History)
        model.load_state_dict(_under("model", tensors))
        for name, parameter in model.named_parameters():
            for key, value in _under(f"optimiser/{name}", tensors).items():
                # Fused optimisers take the state to lie in memory as its parameter does.
                alike = torch.empty_like(parameter) if value.shape == parameter.shape else value
                optimiser.state[parameter][key] = alike.to(parameter.device).copy_(value)
        for part in ("clock", "losses"):
            for name, values in sorted(_under(part, tensors).items()):
                getattr(history, part)[name.partition("/")[2]] = values.tolist()
        return history


def read_unfinished(path: Path, *kinds: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The weights and fields of the model in a checkpoint, as `read_model` gives them."""
    tensors, fields = read_model(path, CHECKPOINT_KIND)
    model = checked_field(path, fields.get("recipe"), Recipe).model
    if model.get("kind") not in kinds:
        raise UsageError(f"{path} is from no run of {' or '.join(kinds)}. Give another.")
    return _under("model", tensors), model


def _fields(path: Path) -> dict[str, Any]:
    try:
        return read_fields(path, CHECKPOINT_KIND)
    except UsageError as error:
        cause = str(error).rpartition(". ")[0]
        raise UsageError(
            f"{cause}, so the run cannot go on. Add --overwrite to start anew."
        ) from None


def _under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    prefix += "/"
    return {
        name.removeprefix(prefix): own for name, own in tensors.items() if name.startswith(prefix)
    }
