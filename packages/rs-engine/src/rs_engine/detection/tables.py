"""Detection scores laid out for reading."""

from collections.abc import Mapping
from typing import Any

from rs_engine.printing import print_json, print_table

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


def print_scores(summary: Mapping[str, Any], as_json: bool = False) -> None:
    if as_json:
        print_json(summary)
    else:
        print_table(score_rows(summary), footer=True)
