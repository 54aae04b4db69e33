"""Reading the figures of an earlier report, against which a new one is checked for regressions."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from rs_engine.errors import UsageError


class Baseline(BaseModel):
    """An earlier report's `guarded` figures by name, and the `conditions` of their measurement."""

    benchmark: str
    conditions: dict[str, object] = {}
    guarded: dict[str, float]

    def figures(self, names: Collection[str], conditions: Mapping[str, object]) -> dict[str, float]:
        """Return those of the named figures that it has. Refuse if they cannot be compared."""
        for name, value in self.conditions.items():
            if conditions.get(name) != value:
                raise UsageError(
                    f"The baseline was measured with {name} {value}, and this run has "
                    f"{conditions.get(name)}. Use the same, or leave out --baseline."
                )
        if not (shared := {name: value for name, value in self.guarded.items() if name in names}):
            raise UsageError("The baseline has none of these rows. Give one that has some of them.")
        return shared


def read_baseline(path: Path | None, benchmark: str) -> Baseline | None:
    """Return the baseline in a JSON report of this `benchmark`, or None without a `path`."""
    if path is None:
        return None
    with suppress(ValidationError, UnicodeDecodeError):
        baseline = Baseline.model_validate_json(path.read_text(encoding="utf-8-sig"))
        if baseline.benchmark == benchmark:
            return baseline
    raise UsageError(f"{path} is not a report of `rs-bench {benchmark}`. Give a {benchmark}.json.")
