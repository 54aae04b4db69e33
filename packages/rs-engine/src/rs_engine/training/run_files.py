"""The files of a run besides its model, which never replace a user's files of those names."""

import json
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

from rs_engine.config.model_paths import MODEL_FILE, REPORT_FILE
from rs_engine.config.settings import to_yaml
from rs_engine.training.checkpoint import CHECKPOINT_FILE
from rs_imagery import Record

SETTINGS_FILE, METRICS_FILE = "settings.yaml", "metrics.json"
CSV_FILE, TENSORBOARD_FOLDER = "metrics.csv", "tensorboard"


def checked_record(folder: Path, tensorboard: bool) -> Record:
    """Return the folder's record, once it is clear that a run may write all its files there."""
    record, results = Record(folder, "train"), [SETTINGS_FILE, METRICS_FILE, REPORT_FILE]
    if CSV_FILE not in record.names:  # A stored run may have no record.
        finished = _holds_its_settings(folder)
        if finished or (folder / CHECKPOINT_FILE).exists():
            for name in (*results * finished, CSV_FILE, TENSORBOARD_FOLDER):
                record.adopt(name)
    record.check([*results, CSV_FILE, *[TENSORBOARD_FOLDER] * tensorboard])
    return record


def _holds_its_settings(folder: Path) -> bool:
    """Return whether the folder's settings file is just as the run of its model wrote it."""
    with (
        suppress(SafetensorError, OSError, KeyError, TypeError, ValueError),
        safe_open(folder / MODEL_FILE, "pt") as model,  # `read_fields` would migrate the settings.
    ):
        written = to_yaml(json.loads(model.metadata()["settings"]))
        return (folder / SETTINGS_FILE).read_text("utf-8") == written
    return False
