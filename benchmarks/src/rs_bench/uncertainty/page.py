"""The results as Markdown."""

from collections.abc import Iterator, Mapping
from typing import Any

from rs_bench.report import Plot, escaped, table
from rs_bench.uncertainty.detections import RECALL, SPLITS
from rs_bench.uncertainty.intervals import shown
from rs_eval import COVERAGE, MIN_SCORE

_PROMISES = {
    "recall": (f"An image's mean recall at `--recall {RECALL}`", RECALL),
    "radius": ("Right detections whose radius holds all four corners", COVERAGE),
    "count": ("Counts inside their interval", COVERAGE),
}


def blocks(results: Mapping[str, Any]) -> Iterator[str | Plot]:
    conditions, wrong, unknown = (results[k] for k in ("conditions", "wrong", "left_out"))
    head, left_out = wrong["head"], escaped(" and ".join(conditions["left_out"]))
    yield f"# Uncertainty on {escaped(conditions['data'])}"
    yield (
        f"Three Bayes R-CNNs of the `{conditions['preset']}` preset, {conditions['steps']:,} steps "
        f"each, on {escaped(conditions['hardware'])}: on all the data, on a quarter of its images, "
        f"and without the images of {left_out}. The first three sections use "
        f"{escaped(conditions['model'] or 'the first')}. Images scored: {conditions['images']:,}. "
        "Brackets hold 95 % intervals from a bootstrap over images; one seed is trained."
    )
    yield "## Telling wrong detections from right ones"
    yield (
        f"AUROC over the {head['detections']:,} detections that score above {MIN_SCORE}, of "
        f"which {head['wrong']:,} are wrong. The calibrators are cross-fitted."
    )
    gains = {f"{name} drawn": own["auroc"] | {"gain": own["gain"]} for name, own in wrong.items()}
    yield _by_signal(gains)
    yield _plot({name: own["auroc"] for name, own in wrong.items()}, "wrong", "wrong from right")
    yield "## Promises"
    yield (
        f"Fitted on a random half of the images and tested on the other, {SPLITS} times. Here the "
        "brackets hold 95 % of those splits. A split with too little data for a promise makes none."
    )
    rows = [
        [title, str(aim), shown(own := results["promises"][key]), str(own["splits"] if own else 0)]
        for key, (title, aim) in _PROMISES.items()
    ]
    yield table(["Promise", "Aim", "Measured", "Splits"], rows)
    yield "## Noise and blur"
    yield "Each signal's mean at the true boxes, as a multiple of the clean images'."
    yield _by_change(results["degraded"])
    yield "## A quarter of the training data"
    yield "The same, as a multiple of the model of equal steps that had all of it."
    yield _by_change({"a quarter": results["quarter"]})
    yield f"## Classes left out of training: {left_out}"
    yield (
        f"AUROC at the true boxes of {unknown['head']['objects']:,} objects, of which "
        f'{unknown["head"]["unknown"]:,} are of those classes. "Given an object" takes '
        "background out of the softmax, which only a known box allows."
    )
    kinds = {"auroc": "", "auroc_given_an_object": ", given an object"}
    yield _by_signal(
        {f"{n} drawn{tail}": own[key] for key, tail in kinds.items() for n, own in unknown.items()}
    )
    yield _plot({name: own["auroc"] for name, own in unknown.items()}, "left-out", "left out")


def _by_signal(columns: Mapping[str, Mapping[str, Any]]) -> str:
    signals = next(iter(columns.values()))
    rows = [[name, *(shown(own[name]) for own in columns.values())] for name in signals]
    return table(["Signal", *columns], rows)


def _by_change(changes: Mapping[str, Mapping[str, Any]]) -> str:
    rows = [[name, *(shown(one, ".2f") for one in own.values())] for name, own in changes.items()]
    return table(["Change", *next(iter(changes.values()))], rows)


def _plot(by_sampling: Mapping[str, Mapping[str, Any]], name: str, title: str) -> Plot:
    plot = Plot(f"uncertainty-{name}", list(by_sampling["head"]), [f"AUROC, {title}"])
    for n, (sampling, figures) in enumerate(by_sampling.items()):
        drawn = [(row + 0.2 * n - 0.1, own) for row, own in enumerate(figures.values()) if own]
        rows = [row for row, _ in drawn]
        value, low, high = ([own[key] for _, own in drawn] for key in ("value", "low", "high"))
        plot.panels[0].hlines(rows, low, high, f"C{n}")
        plot.panels[0].plot(value, rows, "o", color=f"C{n}", label=f"{sampling} drawn")
    return plot
