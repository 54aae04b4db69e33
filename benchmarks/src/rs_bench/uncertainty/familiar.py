"""`rs-bench familiar`: how often the count intervals that are still given hold on other imagery."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from rs_bench.accuracy.scoring import Validation
from rs_bench.report import Report, data_name, escaped, table
from rs_bench.uncertainty.shift import CHANGES, Change, surveys
from rs_engine.detection.confidence.familiarity import ENOUGH_FAMILIAR
from rs_engine.detection.model import DetectionModel
from rs_engine.errors import UsageError

_CHANGES: dict[str, Change | None] = CHANGES | {
    "Four times coarser": lambda pixels: np.asarray(Image.fromarray(pixels).reduce(4)),
    "Blue first": lambda pixels: pixels[..., ::-1].copy(),
}
_HEADING = "Imagery", "Unfamiliar", "Held, unchecked", "Held, of those given", "With absent classes"


def report(model: DetectionModel, data: Path, others: Sequence[Path]) -> Report:
    """Return, for each kind of imagery, what is withheld and how well the rest holds."""
    if model.confidence.require("This benchmark").familiarity is None:
        raise UsageError("This model has no summary of its imagery. Run `calibrate` first.")
    own = Validation(model, data)
    sets = [(title, own, change) for title, change in _CHANGES.items()]
    sets += [(data_name(other), Validation(model, other), None) for other in others]
    rows = {title: _tally(model, validation, change) for title, validation, change in sets}
    shifted = list(rows.values())[1:]
    rows["All but unchanged"] = {
        key: np.sum([r[key] for r in shifted], 0).tolist() for key in shifted[0]
    }
    cells = [
        [escaped(t), *("{:,} of {:,}".format(*pair) for pair in r.values())]
        for t, r in rows.items()
    ]
    blocks = [
        "# Count intervals on unfamiliar imagery",
        "An unfamiliar image gets no intervals. The other columns count the 90 % intervals "
        "that hold the true number, for classes that the labels have. The first two cover the "
        "classes that are present or expected in an image, without and with the check. The last "
        "also covers the classes that are neither.",
        table(list(_HEADING), cells),
    ]
    return Report("familiar", {"imagery": rows}, blocks)


def _tally(model: DetectionModel, validation: Validation, change: Change | None) -> dict[str, Any]:
    """Return each column's count and total."""
    confidence, unfamiliar = model.confidence, []
    labelled = {label for scene in validation.scenes for label in scene.labels}
    unchecked, given, with_absent = list[bool](), list[bool](), list[bool]()
    for scene, survey in zip(validation.scenes, surveys(validation, change), strict=True):
        verdict = confidence.judge(survey)
        unfamiliar.append(bool(verdict and verdict.share < ENOUGH_FAMILIAR))
        for label, count in enumerate(confidence.counts(survey).values()):
            true, low, high = scene.labels.count(label), count["low"], count["high"]
            if label in labelled and low is not None and high is not None:
                holds, matters = [low <= true <= high], bool(true or count["expected"] >= 0.5)
                unchecked += holds * matters
                given += holds * (matters and not unfamiliar[-1])
                with_absent += holds * (not unfamiliar[-1])
    columns = {
        "unfamiliar": unfamiliar,
        "unchecked": unchecked,
        "given": given,
        "with_absent": with_absent,
    }
    return {name: [sum(flags), len(flags)] for name, flags in columns.items()}
