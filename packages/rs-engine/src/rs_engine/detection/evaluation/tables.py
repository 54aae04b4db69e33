"""Detection scores laid out for reading."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

from rs_engine.cli.printing import print_json, print_lines, print_table
from rs_engine.detection.confidence.calibration import TOO_LITTLE
from rs_engine.reports.confusion import confusion_table
from rs_eval import LEAST_SCORE

_UNTESTED = "cannot be tested on so few images"
_COLUMNS = {"AP50": "ap50", "AP75": "ap75", "AP50:95": "ap", "AP50 all-point": "ap50_area"}


def headline(summary: Mapping[str, Any]) -> dict[str, float]:
    return {f"m{title}": summary[f"m{key}"] for title, key in _COLUMNS.items()}


def score_rows(summary: Mapping[str, Any]) -> list[list[str]]:
    """A heading, a row for each class, and the means."""
    classes = summary["classes"]
    rows = [
        [name, str(scores["objects"]), *(f"{scores[key]:.3f}" for key in _COLUMNS.values())]
        for name, scores in classes.items()
    ]
    objects = sum(scores["objects"] for scores in classes.values())
    means = ["mean", str(objects), *(f"{value:.3f}" for value in headline(summary).values())]
    return [["class", "objects", *_COLUMNS], *rows, means]


def confusion_rows(summary: Mapping[str, Any]) -> list[list[str]]:
    """Return the table of hits, misses, false alarms and classes taken for one another."""
    confusion, missed, false = (
        summary["failures"][k] for k in ("confusion", "missed", "false_alarms")
    )
    names = list(dict.fromkeys(chain(summary["classes"], false, *confusion.values())))
    return confusion_table(names, confusion, missed, false, tight=True)


def size_rows(summary: Mapping[str, Any]) -> list[list[str]]:
    rows = [
        [f"{own['from_px']}–{own['to_px'] or ''}", str(own["objects"]), f"{own['recall']:.3f}"]
        for own in summary["failures"]["recall_by_size"]
    ]
    return [["√area, px", "objects", "recall"], *rows]


def calibration_rows(summary: Mapping[str, Any]) -> list[list[str]]:
    shown = {"raw score": summary.get("uncalibrated", {}), "probability": summary}
    rows = [
        [name, *(f"{own[key]:.3f}" for key in ("ece", "ece_noise_floor", "brier"))]
        for name, own in shown.items()
        if "ece" in own
    ]
    return [["", "ECE", "ECE by chance", "Brier"], *rows]


def calibration_notes(summary: Mapping[str, Any]) -> Iterator[str]:
    yield f"Detections that score above {LEAST_SCORE}: {summary['detections']:,}."
    if "threshold" not in summary:
        yield f"The model is not calibrated. {TOO_LITTLE}"
        return
    if seen := summary["cross_fitted_images"]:
        yield f"Calibration images, each scored by a fit that left it out: {seen:,}."
    if unscored := summary["unscored_images"]:
        yield f"Left out of these figures, since no fit can do without them: {unscored:,} images."
    threshold = f"The default threshold is {summary['threshold']:.4g}"
    if {"precision", "recall"} <= summary.keys():
        threshold += ": precision {precision:.3f}, recall {recall:.3f}".format(**summary)
    yield f"{threshold}."
    for key, what in (("radius_coverage", "corner radius"), ("count_coverage", "count interval")):
        held = f"held in {100 * summary[key]:.1f} % of cases" if key in summary else _UNTESTED
        yield f"The 90 % {what} {held}."


def print_calibration(summary: Mapping[str, Any]) -> None:
    print_lines(*calibration_notes(summary))
    if "uncalibrated" in summary:
        print_table(calibration_rows(summary))


def print_scores(summary: Mapping[str, Any], as_json: bool = False) -> None:
    if as_json:
        print_json(summary)
    else:
        print_table(score_rows(summary), footer=True)
        print_lines(f"Of the detections that score {summary['failures']['threshold']:.4g} or more:")
        print_table(confusion_rows(summary), tight=True)
        print_table(size_rows(summary))
        if "calibration" in summary:
            print_calibration(summary["calibration"])
