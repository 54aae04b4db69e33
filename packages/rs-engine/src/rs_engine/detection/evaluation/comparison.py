"""Comparing a fine-tuned model with the one that it started from, on the same images."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from rs_engine.reports.page import ReportSection
from rs_imagery.words import counted

_MEAN_LOSS, _CLASS_LOSS = 0.005, 0.05  # of all-point AP50, past which a model is called worse


def compare(
    before: Mapping[str, Any], after: Mapping[str, Any], known: Sequence[str]
) -> dict[str, Any]:
    """Return each class's all-point AP50 in two summaries, with a verdict in words.

    `known` are the classes that the starting model had.
    """
    classes = {
        name: {
            "objects": scores["objects"],
            "before": before["classes"][name]["ap50_area"] if name in known else None,
            "after": scores["ap50_area"],
        }
        for name, scores in after["classes"].items()
    }
    shared = {name: row for name, row in classes.items() if name in known}
    then, now = (
        fmean([row[when] for row in shared.values()] or [0]) for when in ("before", "after")
    )
    fallen = [name for name, row in shared.items() if row["after"] < row["before"] - _CLASS_LOSS]
    means = f"On their shared classes, the all-point mAP50 went from {then:.3f} to {now:.3f}."
    if worse := now < then - _MEAN_LOSS:
        verdict = (
            f"The new model is worse than the starting model. {means} Keep the starting model, or "
            "check the labels and train again, together with its original data."
        )
    elif fallen:
        verdict = f"The new model is worse than the starting model at {', '.join(fallen)}. {means}"
    elif shared:
        than = "better than" if now > then + _MEAN_LOSS else "about as good as"
        verdict = f"The new model is {than} the starting model on the held-out images. {means}"
    else:
        verdict = "The held-out images have none of the starting model's classes."
    if unchecked := [name for name in known if name not in classes]:
        verdict += (
            " These classes are kept, but could not be checked or calibrated: "
            f"{', '.join(unchecked)}. To do both, train on their data too."
        )
    figures = {"images": after["images"], "classes": classes, "unchecked": unchecked}
    return {"worse": worse or bool(fallen), "verdict": verdict, **figures}


def comparison_rows(comparison: Mapping[str, Any]) -> list[list[str]]:
    """Return the table of each class's AP before and after."""
    rows = [["class", "objects", "starting model", "new model", "change"]]
    for name, row in comparison["classes"].items():
        before, after = row["before"], row["after"]
        known = ("new", "") if before is None else (f"{before:.3f}", f"{after - before:+.3f}")
        rows.append([name, str(row["objects"]), known[0], f"{after:.3f}", known[1]])
    return rows


def comparison_section(comparison: Mapping[str, Any]) -> ReportSection:
    """Return the section with which the report of a fine-tuning opens."""
    title = "Worse than the starting model" if comparison["worse"] else "Before and after"
    images = counted(comparison["images"], "held-out image")
    text = (
        f"{comparison['verdict']}\nThe table gives the all-point AP50 of both on the same {images}."
    )
    return ReportSection(title, text, comparison_rows(comparison))
