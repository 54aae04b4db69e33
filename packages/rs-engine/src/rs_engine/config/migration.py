"""Reading the model files and checkpoints of earlier formats.

A change of format adds one function to `_STEPS`, which raises the version. Files are migrated in
memory as they are read, and stay as they are on disk.
"""

from collections.abc import Callable
from typing import Any

Fields = dict[str, Any]
"""The JSON values that a file holds beside its tensors."""


def _name_the_kinds(fields: Fields) -> None:
    """Version 2: a detector's settings name the kind of the detector, its backbone and its neck."""
    recipe = fields.get("recipe", {})  # A checkpoint holds the settings twice.
    for holder in (fields, recipe, recipe.get("model", {})):
        if "neck" in (model := holder.get("settings", {}).get("model", {})):
            fgaa = "alpha" in model["neck"]
            bayesian = "bayes-heads" if fgaa else "bayes-rcnn"
            model["kind"] = bayesian if "posterior" in model else "oriented-rcnn"
            model["neck"]["kind"], model["backbone"]["kind"] = "fgaa" if fgaa else "bfpn", "timm"


def _record_the_search(fields: Fields) -> None:
    """Version 3: a calibration records two more settings, which were off before they existed."""
    if conditions := (fields.get("calibration") or {}).get("conditions"):
        off = {"predict.scales": 1, "predict.tta": False}
        conditions |= off | conditions


def _add_familiarity(fields: Fields) -> None:
    """Version 4: a calibration has a summary of its imagery, which only `calibrate` can add."""
    if calibration := fields.get("calibration"):
        calibration.setdefault("familiarity", None)


_STEPS: list[Callable[[Fields], None]] = [_name_the_kinds, _record_the_search, _add_familiarity]
FORMAT_VERSION = len(_STEPS) + 1


def migrate(fields: Fields, version: int) -> None:
    """Bring the fields of a file of that version up to today's format, in place."""
    for step in _STEPS[version - 1 :]:
        step(fields)
