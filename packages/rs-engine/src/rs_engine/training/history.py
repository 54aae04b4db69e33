"""How far training has come, and what each step measured."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field


@dataclass
class History:
    """The record of a training. Checkpoints store it under these field names.

    `steps` counts the `skipped` ones too. The lists in `clock` and `losses` have one entry for each
    step that was not skipped.
    """

    steps: int = 0
    seconds: float = 0
    skipped: int = 0
    skipped_in_a_row: int = 0
    scaler: dict[str, int | float] = field(default_factory=dict)  # the state of float16's scaler
    clock: dict[str, list[float]] = field(default_factory=dict)  # step, seconds, learning_rate
    losses: dict[str, list[float]] = field(default_factory=dict)

    def record(self, seconds: float, rate: float, losses: Mapping[str, float]) -> None:
        """Add a step that ended `seconds` into training. A skipped step has no `losses`."""
        self.steps, self.seconds = self.steps + 1, seconds
        self.skipped += not losses
        self.skipped_in_a_row = 0 if losses else self.skipped_in_a_row + 1
        if losses:
            clock = {"step": self.steps, "seconds": seconds, "learning_rate": rate}
            for columns, values in ((self.clock, clock), (self.losses, losses)):
                for name, value in values.items():
                    columns.setdefault(name, []).append(value)

    def rows(self, start: int = 0) -> Iterator[dict[str, float]]:
        """Yield the rows of `metrics.csv`, from row `start` on."""
        for n in range(start, len(self.clock.get("step", ()))):
            losses = {f"loss/{name}": values[n] for name, values in self.losses.items()}
            clock = {name: values[n] for name, values in self.clock.items()}
            yield clock | {"loss": sum(losses.values())} | losses

    def recent_loss(self) -> float:
        """Return the mean total loss of the last 50 steps."""
        return sum(sum(values[-50:]) / len(values[-50:]) for values in self.losses.values())
