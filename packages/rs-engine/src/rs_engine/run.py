"""A run: training a task, and the files that it leaves."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rs_engine import ranks
from rs_engine.checkpoint import CHECKPOINT_FILE, Checkpoint, Recipe, remove_fragments
from rs_engine.console import say
from rs_engine.hardware import Hardware
from rs_engine.history import History
from rs_engine.loop import fit
from rs_engine.metric_files import metric_files
from rs_engine.model_file import MODEL_FILE
from rs_engine.optimisation import TrainSettings
from rs_engine.plots import loss_curves
from rs_engine.report import ReportSection, write_report
from rs_engine.settings import Section, to_yaml
from rs_engine.task import Task
from rs_imagery import write_text

SETTINGS_FILE, METRICS_FILE, REPORT_FILE = "settings.yaml", "metrics.json", "report.html"


def run(
    task: Task,
    folder: Path,
    settings: Section,
    training: TrainSettings,
    hardware: Hardware,
    title: str,
    notes: Sequence[str] = (),
    *,
    data: Mapping[str, str] = {},
    options: Mapping[str, Any] = {},
) -> dict[str, Any]:
    """Train, save, evaluate and report. Returns the metrics.

    A checkpoint in `folder` is resumed, if it had the same settings, `data` and `options`.
    """
    options = {**options, "the number of processes": ranks.count()}
    recipe = Recipe(settings.model_dump(mode="json"), dict(data), options)
    if earlier := Checkpoint.find(folder):
        earlier.recipe.refuse_changes(recipe)
        say(f"Resuming {folder} after step {earlier.steps:,}.")
    folder.mkdir(parents=True, exist_ok=True)
    ranks.on_first(lambda: remove_fragments(folder))
    say(f"Training on {hardware}.")
    checkpoint = Checkpoint(folder / CHECKPOINT_FILE, recipe)
    with metric_files(folder, training.tensorboard) as log:
        history = fit(task, training, hardware, checkpoint, log)
    say(effort := _effort(history, hardware))

    def save_model() -> None:
        task.save(folder / MODEL_FILE)
        write_text(folder / SETTINGS_FILE, to_yaml(settings))
        for stale in (METRICS_FILE, REPORT_FILE):
            (folder / stale).unlink(missing_ok=True)

    ranks.on_first(save_model)
    evaluation = task.evaluate()
    counts = {name: getattr(history, name) for name in ("steps", "seconds", "skipped")}
    metrics = evaluation.metrics | {"training": counts | {"hardware": str(hardware)}}

    def finish() -> None:
        if evaluation.save:
            evaluation.save(folder / MODEL_FILE)
        write_text(folder / METRICS_FILE, json.dumps(metrics, indent=2))
        sections = [
            *evaluation.sections,
            ReportSection("Loss", "Each term, smoothed.", figures=[[loss_curves(history.losses)]]),
            ReportSection("Settings", listing=to_yaml(settings)),
        ]
        write_report(folder / REPORT_FILE, title, [effort, *notes], evaluation.headline, sections)
        checkpoint.path.unlink()

    ranks.on_first(finish)
    return metrics


def print_places(folder: Path) -> None:
    print(f"Model:  {folder / MODEL_FILE}\nReport: {folder / REPORT_FILE}")


def _effort(history: History, hardware: Hardware) -> str:
    effort = f"Trained for {history.steps:,} steps in {history.seconds / 60:.1f} min on {hardware}."
    return effort + f" Skipped, for not being finite: {history.skipped:,}." * bool(history.skipped)
