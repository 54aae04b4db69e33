"""What training and scoring return."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from rs_engine.config.model_paths import REPORT_FILE

Model = TypeVar("Model")
NO_SCORE_KEY = "no_score"
"""The metric that holds the reason, in a run that could not be scored."""


class Metrics(dict[str, Any]):
    """The figures that a command prints with `--json`, as a dictionary.

    Each key is an attribute too, so `metrics.map50` is `metrics["map50"]`. A detector's main keys
    are `map50`, `map75`, `map`, `classes`, `failures` and `calibration`.
    """

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"There is no metric {name!r}. Choose from: {', '.join(self)}.")
        return self[name]

    def __repr__(self) -> str:
        return f"<Metrics {', '.join(_figures(self))}>"


@dataclass(frozen=True, repr=False)
class Run(Generic[Model]):
    """A finished training run. It can be given wherever a run's folder can.

    Attributes:
        folder: The folder that holds the model file, the settings, the metrics and the report.
        metrics: The scores on the held-out images, as in `metrics.json`.
        model: The trained model.
    """

    folder: Path
    metrics: Metrics
    model: Model

    @property
    def report(self) -> Path:
        """The run's HTML report."""
        return self.folder / REPORT_FILE

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return f"<Run in {self.folder}: {', '.join(_figures(self.metrics)) or 'no score'}>"


def _figures(metrics: dict[str, Any]) -> list[str]:
    """Return the headline numbers: those at the top, or else those one level down."""
    shown = {name: value for name, value in metrics.items() if isinstance(value, float)} or {
        f"{group}.{name}": value
        for group, values in metrics.items()
        if isinstance(values, dict) and group != "training"
        for name, value in values.items()
        if isinstance(value, float)
    }
    return [f"{name}={value:.3f}" for name, value in shown.items()]
