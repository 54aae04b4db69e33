"""What the training loop needs from anything that it trains."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from torch import Tensor, nn

from rs_engine.reports.page import ReportSection


class Samples(Protocol):
    """An endless stream, in which a sample depends only on its index."""

    @property
    def epoch_size(self) -> int:
        """How many samples count as one pass over the data."""

    def __getitem__(self, index: int) -> Any: ...


@runtime_checkable
class SamplesWithSources(Protocol):
    """Samples that know their images, so that the message about a skipped step can name them."""

    def source(self, index: int) -> str:
        """Return the name of the image that a sample comes from."""


@dataclass(frozen=True)
class Evaluation:
    """A trained model's scores: all `metrics`, the `headline` ones, and the report's `sections`.

    If evaluating changed the model, as calibrating does, `save` writes the new one. The report
    opens with the sections in `lead`.
    """

    metrics: dict[str, Any]
    headline: dict[str, float]
    sections: Sequence[ReportSection]
    save: Callable[[Path], object] | None = None
    lead: Sequence[ReportSection] = ()


class Task(Protocol):
    """A network, a stream of samples, the losses that join the two, and a way to score it."""

    @property
    def model(self) -> nn.Module:
        """The network to train."""

    @property
    def samples(self) -> Samples:
        """The samples to learn from."""

    def losses(self, batch: list[Any], progress: float) -> dict[str, Tensor]:
        """Return the named terms whose sum is the loss. `progress` runs from 0 to 1.

        `batch` is a list of samples, whose tensors are already on the model's device.
        """

    def save(self, path: Path) -> None:
        """Write the model file."""

    def evaluate(self) -> Evaluation:
        """Score the trained model on data that it has not seen. Every rank calls this."""
