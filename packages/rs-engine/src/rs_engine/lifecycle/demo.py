"""What every trainer does when it is given no data."""

import filecmp
from collections.abc import Callable
from pathlib import Path

from rs_engine import ranks
from rs_engine.config.settings import S, changed
from rs_engine.errors import UsageError
from rs_imagery.files.atomic import folder_beside

DEMO_FOLDER = "demo-scenes"
DEMO_NOTE = f"No data was given, so this run uses the synthetic scenes in {DEMO_FOLDER}."


def shortened_for_demo(settings: S, minutes: float = 2) -> S:
    """Return the settings with the short budget that suits the demo scenes."""
    return changed(settings, {"train.minutes": minutes})


def demo_data(run: Path, write: Callable[[Path], None]) -> Path:
    """Return the run's folder of synthetic scenes, which `write` fills."""
    ranks.on_first(lambda: _write_scenes(run / DEMO_FOLDER, write))
    return run / DEMO_FOLDER


def _write_scenes(folder: Path, write: Callable[[Path], None]) -> None:
    """Write the scenes. They are the same every time, so a file that differs is the user's."""
    with folder_beside(folder) as staging:
        write(staging)
        files = {file: folder / file.relative_to(staging) for file in staging.rglob("*.*")}
        for file, target in files.items():
            if target.exists() and not filecmp.cmp(file, target, shallow=False):
                raise UsageError(
                    f"{target} was edited, so it is not replaced. Choose another --out, or move it."
                )
        for file, target in files.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            file.replace(target)
