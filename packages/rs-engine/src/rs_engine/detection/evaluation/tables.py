"""Detection scores laid out for reading."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

from rs_engine.detection.confidence.calibration import TOO_LITTLE, thinness
from rs_engine.detection.confidence.estimates import Threshold
from rs_engine.reports.confusion import confusion_table
from rs_eval import MIN_SCORE
from rs_imagery.words import counted

_UNTESTED = "cannot be tested on so few images"
_COLUMNS = {"AP50": "ap50", "AP75": "ap75", "AP50:95": "ap", "AP50 all-point": "ap50_area"}


POINT_SCORES = (
    "These labels are points. A detection is right for AP50 if it lies within the point size of "
    "one, and for AP75 within half of that."
)


def threshold_in(summary: Mapping[str, Any]) -> Threshold:
    """Return the threshold that a summary of failures or of a calibration states."""
    return Threshold(summary["threshold"], summary.get("least_probability"))


def headline(summary: Mapping[str, Any]) -> dict[str, float]:
    """Return the four mean APs, by the titles that a report gives them."""
    return {f"m{title}": summary[f"m{key}"] for title, key in _COLUMNS.items()}


def score_rows(summary: Mapping[str, Any]) -> list[list[str]]:
    """Return the table of APs: a heading, a row for each class, and the means."""
    classes = summary["classes"]
    rows = [
        [name, str(scores["objects"]), *(f"{scores[key]:.3f}" for key in _COLUMNS.values())]
        for name, scores in classes.items()
    ]
    objects = sum(scores["objects"] for scores in classes.values())
    means = ["mean", str(objects), *(f"{value:.3f}" for value in headline(summary).values())]
    return [["class", "objects", *_COLUMNS], *rows, means]


def confusion_rows(summary: Mapping[str, Any]) -> list[list[str]]:
    """Return the table of hits, misses, false alarms and confused classes."""
    failures = summary["failures"]
    confusion, missed, false = failures["confusion"], failures["missed"], failures["false_alarms"]
    names = list(dict.fromkeys(chain(summary["classes"], false, *confusion.values())))
    return confusion_table(names, confusion, missed, false, tight=True)


def f1_score(summary: Mapping[str, Any]) -> str:
    """Return a sentence with the F1, the precision and the recall of the kept detections."""
    failures = summary["failures"]
    hits = sum(row.get(name, 0) for name, row in failures["confusion"].items())
    matched = sum(sum(row.values()) for row in failures["confusion"].values())
    kept, objects = (matched + sum(failures[key].values()) for key in ("false_alarms", "missed"))
    precision, recall = hits / max(kept, 1), hits / max(objects, 1)
    f1 = 2 * hits / max(kept + objects, 1)
    return f"Their F1 is {f1:.3f}, with precision {precision:.3f} and recall {recall:.3f}."


def size_rows(summary: Mapping[str, Any]) -> list[list[str]]:
    """Return the table of recall by the objects' size."""
    rows = [
        [f"{size['from_px']}–{size['to_px'] or ''}", str(size["objects"]), f"{size['recall']:.3f}"]
        for size in summary["failures"]["recall_by_size"]
    ]
    return [["size (√area), px", "objects", "recall"], *rows]


def calibration_rows(summary: Mapping[str, Any]) -> list[list[str]]:
    """Return the table that compares the raw score with the calibrated probability."""
    shown = {"raw score": summary.get("uncalibrated", {}), "probability": summary}
    rows = [
        [name, *(f"{errors[key]:.3f}" for key in ("ece", "ece_noise_floor", "brier"))]
        for name, errors in shown.items()
        if "ece" in errors
    ]
    return [["", "ECE", "ECE by chance", "Brier"], *rows]


def calibration_notes(summary: Mapping[str, Any]) -> Iterator[str]:
    """Yield sentences on what a calibration was checked on, and how well its promises held."""
    if "threshold" not in summary:
        yield f"The model is not calibrated. {summary.get('reason', TOO_LITTLE)}"
        return
    checked = counted(summary["detections"], "detection")
    yield f"Calibration is checked on {checked} with a score above {MIN_SCORE}."
    if seen := summary["cross_fitted_images"]:
        yield (
            f"The model was calibrated on {seen:,} of these images or parts of images, so each "
            "is checked with a calibration that was fitted without it."
        )
    if unscored := summary["unscored_images"]:
        yield (
            f"The check leaves out {counted(unscored, 'calibration image')}, because the other "
            "images alone have too few correct detections to fit a calibration."
        )
    if warning := "calibration_images" in summary and thinness(summary["calibration_images"]):
        yield warning
    threshold = f"The default threshold is {threshold_in(summary)}"
    if {"precision", "recall"} <= summary.keys():
        threshold += (
            ". In this check, its precision is {precision:.3f} and its recall {recall:.3f}".format(
                **summary
            )
        )
    yield f"{threshold}."
    for key, what in (("radius_coverage", "error radius"), ("count_coverage", "count interval")):
        held = f"held in {100 * summary[key]:.1f} % of cases" if key in summary else _UNTESTED
        yield f"The 90 % {what} {held}."
