"""The uncertainty report's page."""

from collections.abc import Iterator, Mapping
from typing import Any

from rs_bench.report import Plot, escaped, table
from rs_bench.uncertainty.detections import RECALL, SPLITS
from rs_bench.uncertainty.intervals import shown
from rs_eval import COVERAGE, MIN_SCORE
from rs_imagery.words import counted

_PROMISES = {
    "recall": (f"An image's mean recall at `--recall {RECALL}`", RECALL),
    "radius": ("Right detections whose radius holds all four corners", COVERAGE),
    "count": ("Counts inside their interval", COVERAGE),
}


def blocks(results: Mapping[str, Any]) -> Iterator[str | Plot]:
    """Yield the page's Markdown and plots, given the report's results."""
    conditions, wrong, unknown = (results[k] for k in ("conditions", "wrong", "left_out"))
    head, left_out = wrong["head"], escaped(" and ".join(conditions["left_out"]))
    yield f"# Uncertainty on {escaped(conditions['data'])}"
    yield (
        f"Three Bayes R-CNNs of the `{conditions['preset']}` preset trained on "
        f"{escaped(conditions['hardware'])}, for {counted(conditions['steps'], 'step')} and with "
        "one seed each. The first had all the data, the second a quarter of its images, and the "
        f"third no image of {left_out}. The first three sections use "
        f"{escaped(conditions['model'] or 'the first')}. Brackets hold 95 % intervals from a "
        f"bootstrap over the {counted(conditions['images'], 'validation image')}."
    )
    yield "## Telling wrong detections from right ones"
    yield (
        f"This is the AUROC over the detections that score above {MIN_SCORE}, with "
        f"{head['wrong']:,} wrong among {head['detections']:,}. The calibrators are cross-fitted. "
        "The one with uncertainty also reads any `misfit`, which needs no draws."
    )
    gains = {f"{name} drawn": row["auroc"] | {"gain": row["gain"]} for name, row in wrong.items()}
    yield _by_signal(gains)
    yield _plot({name: row["auroc"] for name, row in wrong.items()}, "wrong", "wrong from right")
    yield "## Whether the error bars hold"
    yield (
        f"Each of {SPLITS} trials calibrates on a random half of the images and tests on the rest. "
        "Here the brackets hold 95 % of the trials. A trial with too little data is left out."
    )
    promises = results["promises"]
    rows = [
        [title, str(aim), shown(promises[key]), str((promises[key] or {}).get("splits", 0))]
        for key, (title, aim) in _PROMISES.items()
    ]
    yield table(["Measure", "Aim", "Measured", "Trials"], rows)
    yield "## Noise and blur"
    yield "Each cell is a signal's mean at the labelled boxes, relative to clean images."
    yield _by_change(results["degraded"])
    yield "## A quarter of the training data"
    yield "Each cell is a signal's mean, relative to the model that had all the data."
    yield _by_change({"a quarter": results["quarter"]})
    yield f"## Classes left out of training: {left_out}"
    yield (
        f"This is the AUROC at the boxes of {unknown['head']['objects']:,} objects, of which "
        f'{unknown["head"]["unknown"]:,} are of those classes. "Given an object" takes '
        "background out of the softmax, which only a known box allows."
    )
    kinds = {"auroc": "", "auroc_given_an_object": ", given an object"}
    yield _by_signal(
        {f"{n} drawn{tail}": row[key] for key, tail in kinds.items() for n, row in unknown.items()}
    )
    yield _plot({name: row["auroc"] for name, row in unknown.items()}, "left-out", "left out")


def _by_signal(columns: Mapping[str, Mapping[str, Any]]) -> str:
    """Return a table with a row for each signal."""
    signals = next(iter(columns.values()))
    rows = [[name, *(shown(column[name]) for column in columns.values())] for name in signals]
    return table(["Signal", *columns], rows)


def _by_change(changes: Mapping[str, Mapping[str, Any]]) -> str:
    """Return a table with a row for each change, and a column for each signal."""
    rows = [[name, *(shown(cell, ".2f") for cell in row.values())] for name, row in changes.items()]
    return table(["Change", *next(iter(changes.values()))], rows)


def _plot(by_sampling: Mapping[str, Mapping[str, Any]], name: str, title: str) -> Plot:
    plot = Plot(f"uncertainty-{name}", list(by_sampling["head"]), [f"AUROC, {title}"])
    for n, (sampling, figures) in enumerate(by_sampling.items()):
        rows = [row + 0.2 * n - 0.1 for row, auroc in enumerate(figures.values()) if auroc]
        drawn = list(filter(None, figures.values()))
        value, low, high = ([auroc[key] for auroc in drawn] for key in ("value", "low", "high"))
        plot.panels[0].hlines(rows, low, high, f"C{n}")
        plot.panels[0].plot(value, rows, "o", color=f"C{n}", label=f"{sampling} drawn")
    return plot
