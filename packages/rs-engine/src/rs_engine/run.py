"""A run: training a task, and the folder that it leaves."""

import itertools
import json
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from rs_engine.console import say
from rs_engine.errors import UsageError
from rs_engine.hardware import Hardware
from rs_engine.loop import fit
from rs_engine.model_file import MODEL_FILE
from rs_engine.optimisation import TrainSettings
from rs_engine.plots import loss_curves
from rs_engine.report import ReportSection, write_report
from rs_engine.settings import S, Section, changed, to_yaml
from rs_engine.task import Task
from rs_imagery import whole

SETTINGS_FILE, METRICS_FILE, REPORT_FILE = "settings.yaml", "metrics.json", "report.html"
DEMO_FOLDER = "demo-scenes"
DEMO_NOTE = f"No data was given, so this run uses the synthetic scenes in {DEMO_FOLDER}."
_DEMO_MINUTES = 2


def shortened_for_demo(settings: S) -> S:
    return changed(settings, {"train.minutes": _DEMO_MINUTES}, "demo")


def choose_folder(wanted: Path | None, name: str, overwrite: bool) -> Path:
    """`wanted` if it may be written to; by default, a new folder under `runs`."""
    if wanted is None:
        names = itertools.chain([name], (f"{name}-{n}" for n in itertools.count(2)))
        return next(folder for other in names if not (folder := Path("runs", other)).exists())
    if (wanted / MODEL_FILE).exists() and not overwrite:
        raise UsageError(
            f"{wanted} already holds a model. Choose another --out, or add --overwrite."
        )
    return wanted


def run(
    task: Task,
    folder: Path,
    settings: Section,
    training: TrainSettings,
    hardware: Hardware,
    title: str,
    notes: Sequence[str] = (),
) -> dict[str, Any]:
    """Train, save, evaluate and report. Returns the metrics."""
    folder.mkdir(parents=True, exist_ok=True)
    # A folder that cannot be written to should stop the run now, not at its end.
    TemporaryFile(dir=folder).close()
    say(f"Training on {hardware}.")
    history = fit(task, training, hardware)

    task.save(folder / MODEL_FILE)
    (folder / SETTINGS_FILE).write_text(to_yaml(settings), encoding="utf-8")
    for stale in (METRICS_FILE, REPORT_FILE):
        (folder / stale).unlink(missing_ok=True)
    effort = f"Trained for {history.steps:,} steps in {history.seconds / 60:.1f} min on {hardware}."
    say(effort)

    evaluation = task.evaluate()
    task.save(folder / MODEL_FILE)  # Evaluating may have calibrated it.
    metrics = evaluation.metrics | {
        "training": {"steps": history.steps, "seconds": history.seconds, "hardware": str(hardware)}
    }
    with whole(folder / METRICS_FILE) as partial:
        partial.write_text(json.dumps(metrics, indent=2), encoding="utf-8")
    sections = [
        *evaluation.sections,
        ReportSection("Loss", "Each term, smoothed.", figures=[[loss_curves(history.losses)]]),
        ReportSection("Settings", listing=to_yaml(settings)),
    ]
    write_report(folder / REPORT_FILE, title, [effort, *notes], evaluation.headline, sections)
    return metrics


def print_places(folder: Path) -> None:
    print(f"Model:  {folder / MODEL_FILE}\nReport: {folder / REPORT_FILE}")
