"""How far training has come, and what each step measured."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field


@dataclass
class History:
    """The lists have an entry for each step that was not skipped."""

    steps: int = 0
    seconds: float = 0
    skipped: int = 0
    skipped_in_a_row: int = 0
    scaler: dict[str, int | float] = field(default_factory=dict)  # float16's, at the checkpoint
    clock: dict[str, list[float]] = field(default_factory=dict)  # step, seconds, learning_rate
    losses: dict[str, list[float]] = field(default_factory=dict)

    def record(self, seconds: float, rate: float, losses: Mapping[str, float] | None) -> None:
        """One more step, which was skipped if it has no `losses`."""
        self.steps, self.seconds = self.steps + 1, seconds
        self.skipped += losses is None
        self.skipped_in_a_row = 0 if losses else self.skipped_in_a_row + 1
        if losses:
            clock = {"step": self.steps, "seconds": seconds, "learning_rate": rate}
            for columns, values in ((self.clock, clock), (self.losses, losses)):
                for name, value in values.items():
                    columns.setdefault(name, []).append(value)

    def rows(self, start: int = 0) -> Iterator[dict[str, float]]:
        for n in range(start, len(self.clock.get("step", ()))):
            losses = {f"loss/{name}": values[n] for name, values in self.losses.items()}
            clock = {name: values[n] for name, values in self.clock.items()}
            yield clock | {"loss": sum(losses.values())} | losses

    def recent_loss(self) -> float:
        return sum(sum(values[-50:]) / len(values[-50:]) for values in self.losses.values())
