"""A run: training a task, and the files that it leaves."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rs_engine import ranks
from rs_engine.config.model_paths import MODEL_FILE, REPORT_FILE
from rs_engine.config.settings import Section, to_yaml
from rs_engine.errors import UsageError
from rs_engine.hardware import Hardware
from rs_engine.loop import fit
from rs_engine.messages import log
from rs_engine.optimisation import TrainSettings
from rs_engine.reports.page import ReportSection, write_report
from rs_engine.reports.plots import loss_curves
from rs_engine.task import Task
from rs_engine.training.checkpoint import CHECKPOINT_FILE, Checkpoint, Recipe
from rs_engine.training.history import History
from rs_engine.training.run_files import METRICS_FILE, SETTINGS_FILE, checked_record, metric_files
from rs_imagery.files.atomic import remove_fragments
from rs_imagery.words import counted


def run(
    task: Task,
    folder: Path,
    settings: Section,
    training: TrainSettings,
    hardware: Hardware,
    title: str,
    notes: Sequence[str] = (),
    *,
    resume: bool = False,
    data: Mapping[str, str] = {},
    options: Mapping[str, Any] = {},
    model: Mapping[str, Any] = {},
) -> dict[str, Any]:
    """Train the task, then save, evaluate and report into `folder`. Return the metrics.

    To `resume`, the run in `folder` must have had the same settings, `data` and `options`.
    `data` has a checksum for each named input. Checkpoints keep the fields in `model`, so that a
    new run can start from one.
    """
    options = {**options, "the number of processes": ranks.count()}
    recipe = Recipe(settings.model_dump(mode="json"), dict(data), options, dict(model))
    if resume:
        if (earlier := Checkpoint.find(folder)) is None:
            return _finished(folder, data_digest(data))
        earlier.recipe.refuse_changes(recipe)
        log.info(f"Resuming {folder} after step {earlier.steps:,}.")
    record = ranks.on_first(lambda: checked_record(folder, training.tensorboard))
    files = CHECKPOINT_FILE, MODEL_FILE, SETTINGS_FILE, METRICS_FILE, REPORT_FILE
    ranks.on_first(lambda: remove_fragments(folder, files))
    log.info(f"Training on {hardware}.")
    checkpoint = Checkpoint(folder / CHECKPOINT_FILE, recipe, written=resume)
    with metric_files(None if ranks.rank() else record, training.tensorboard) as on_step:
        history = fit(task, training, hardware, checkpoint, on_step)
    log.info(effort := _effort(history, hardware))

    def save_model() -> None:
        task.save(folder / MODEL_FILE)
        record.write_text(SETTINGS_FILE, to_yaml(recipe.settings))
        for stale in (METRICS_FILE, REPORT_FILE):
            record.remove(stale)

    ranks.on_first(save_model)
    evaluation = task.evaluate()
    trained = {"steps": history.steps, "seconds": history.seconds, "skipped": history.skipped}
    trained_on = {"hardware": str(hardware), "data": data_digest(data)}
    metrics = evaluation.metrics | {"training": trained | trained_on}

    def finish() -> None:
        if evaluation.save:
            evaluation.save(folder / MODEL_FILE)
        record.write_text(METRICS_FILE, json.dumps(metrics, indent=2))
        sections = [
            *evaluation.sections,
            ReportSection("Loss", "Each term, smoothed.", figures=[[loss_curves(history.losses)]]),
            ReportSection("Settings", listing=to_yaml(recipe.settings)),
        ]
        with record.writing(REPORT_FILE) as page:
            write_report(
                page, title, [effort, *notes], evaluation.headline, sections, evaluation.lead
            )
        checkpoint.path.unlink()

    ranks.on_first(finish)
    return metrics


def data_digest(data: Mapping[str, str]) -> str:
    """Return one checksum for a run's inputs. Stored metrics hold it, so it must never change."""
    return hashlib.sha256(json.dumps(dict(data)).encode()).hexdigest()[:16]


def _finished(folder: Path, digest: str) -> dict[str, Any]:
    """Return the stored metrics of a run that has nothing left to resume."""
    file = folder / METRICS_FILE
    if not file.exists():
        raise UsageError(f"{folder} holds a model, but no run to resume. Choose another --out.")
    metrics = json.loads(file.read_bytes())
    if metrics.get("training", {}).get("data") != digest:
        raise UsageError(f"{folder} holds a model of other data. Choose another --out.")
    log.info(f"The run in {folder} has finished. To train it further, use --init.")
    return metrics


def _effort(history: History, hardware: Hardware) -> str:
    """Return a note on how long the training took, and on any skipped steps."""
    minutes, steps = history.seconds / 60, counted(history.steps, "step")
    effort = f"Trained for {steps} in {minutes:.1f} min on {hardware}."
    if history.skipped:
        effort += f" It skipped {counted(history.skipped, 'step')} whose values were not finite."
    return effort
