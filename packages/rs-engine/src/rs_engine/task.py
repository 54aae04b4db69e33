"""What the engine needs to know about a thing that it trains."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from torch import Tensor, nn

from rs_engine.reports.page import ReportSection


class Samples(Protocol):
    """An endless stream, in which a sample depends only on its index.

    If it has a method `source(index)`, messages use that to name a sample's image.
    """

    @property
    def epoch_size(self) -> int: ...

    def __getitem__(self, index: int) -> Any: ...


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, Any]
    headline: dict[str, float]
    sections: Sequence[ReportSection]
    save: Callable[[Path], None] | None = None  # writes the model that evaluating calibrated


class Task(Protocol):
    @property
    def model(self) -> nn.Module: ...

    @property
    def samples(self) -> Samples: ...

    def losses(self, batch: list[Any], progress: float) -> dict[str, Tensor]:
        """Named terms to be summed, with `progress` from 0 to 1.

        `batch` is a list of samples, whose tensors are already on the model's device.
        """

    def save(self, path: Path) -> None:
        """Write the model file."""

    def evaluate(self) -> Evaluation:
        """Score the trained model on data that it has not seen. Every rank calls this."""
