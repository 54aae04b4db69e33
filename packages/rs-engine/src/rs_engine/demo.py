"""What every trainer does when it is given no data."""

from collections.abc import Callable
from pathlib import Path

from rs_engine import ranks
from rs_engine.settings import S, changed

DEMO_FOLDER = "demo-scenes"
DEMO_NOTE = f"No data was given, so this run uses the synthetic scenes in {DEMO_FOLDER}."
_DEMO_MINUTES = 2


def shortened_for_demo(settings: S) -> S:
    return changed(settings, {"train.minutes": _DEMO_MINUTES}, "demo")


def demo_data(run: Path, write: Callable[[Path], None]) -> Path:
    ranks.on_first(lambda: write(run / DEMO_FOLDER))
    return run / DEMO_FOLDER
