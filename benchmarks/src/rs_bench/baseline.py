"""An earlier report, to find regressions against."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from rs_engine.errors import UsageError


class Baseline(BaseModel):
    """The figures that a benchmark guards, by name, and the conditions that they hold under."""

    benchmark: str
    conditions: dict[str, object] = {}
    guarded: dict[str, float]

    def require(self, conditions: dict[str, object], names: set[str]) -> None:
        """Refuse a comparison that could not fail, or would mean nothing."""
        for name, value in self.conditions.items():
            if conditions.get(name) != value:
                raise UsageError(
                    f"The baseline has {name} {value}, not {conditions.get(name)}. Match it."
                )
        if names.isdisjoint(self.guarded):
            raise UsageError("The baseline has none of these rows. Give one that does.")


def read_baseline(path: Path | None, benchmark: str) -> Baseline | None:
    if path is None:
        return None
    try:
        baseline = Baseline.model_validate_json(path.read_text(encoding="utf-8-sig"))
        if baseline.benchmark == benchmark:
            return baseline
    except (ValidationError, UnicodeDecodeError):
        pass
    raise UsageError(f"{path} is no report of `rs-bench {benchmark}`. Give its {benchmark}.json.")
