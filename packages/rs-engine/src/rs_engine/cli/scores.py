"""Printing a detector's scores as tables."""

from collections.abc import Mapping
from typing import Any

from rs_engine.cli.printing import print_lines, print_table


def print_scores(summary: Mapping[str, Any]) -> None:
    """Print each class's AP, the mistakes, the recall by size, and any calibration."""
    from rs_engine.detection.evaluation.tables import confusion_rows, score_rows, size_rows

    print_table(score_rows(summary), footer=True)
    print_lines(f"Of the detections that score {summary['failures']['threshold']:.4g} or more:")
    print_table(confusion_rows(summary), tight=True)
    print_table(size_rows(summary))
    if "calibration" in summary:
        print_calibration(summary["calibration"])


def print_calibration(summary: Mapping[str, Any]) -> None:
    """Print how well a calibration holds."""
    from rs_engine.detection.evaluation.tables import calibration_notes, calibration_rows

    print_lines(*calibration_notes(summary))
    if "uncalibrated" in summary:
        print_table(calibration_rows(summary))
