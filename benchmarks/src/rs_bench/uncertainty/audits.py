"""`rs-bench audit`: how often an audit's intervals hold, on results that are all labelled."""

import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rs_bench.report import Report, escaped, table
from rs_engine.detection.api import open_dataset
from rs_engine.detection.outputs.audit import Audit
from rs_engine.errors import UsageError

_NORMAL_90 = 1.645


def report(found: Path, data: Path, tiles: int, seeds: int) -> Report:
    """Return each class's coverage, and its intervals' width beside that of a plain survey."""
    census = Audit.of(found, sys.maxsize, 0)
    if tiles >= (every := len(census.population)):
        raise UsageError(f"{found} has only {every:,} tiles. Give fewer --tiles.")
    dataset = open_dataset(data).with_classes_first(census.sought.classes)
    true = census.counts(dataset).objects[np.argsort(census.draw(every, 0).tiles)]
    detected, totals = census.detected(len(dataset.classes)), true.sum(0)
    samples = [census.draw(tiles, seed) for seed in range(seeds)]
    _, low, high = np.array([s.totals(detected, true[s.tiles]) for s in samples]).swapaxes(0, 1)
    held, width = ((low <= totals) & (totals <= high)).mean(0), (high - low).mean(0)
    plain = np.mean([_plain_width(true, tiles, seed) for seed in range(seeds)], 0)
    present = np.flatnonzero(totals)

    def figures(labels: NDArray[np.intp]) -> dict[str, float]:
        ratio = width[labels].sum() / plain[labels].sum()
        return {"objects": totals[labels].sum(), "held": held[labels].mean(), "width": ratio}

    rows = {dataset.classes[label]: figures(np.array([label])) for label in present}
    cells = [
        [escaped(name), *map(str.format, ("{:,.0f}", "{:.3f}", "{:.2f}"), row.values())]
        for name, row in [*rows.items(), ("All classes", figures(present))]
    ]
    blocks = [
        "# An audit's intervals",
        f"Each of {seeds:,} seeds draws {tiles:,} of the {every:,} tiles. “Held” is the share "
        "of the 90 % intervals that hold the true total. “Width” is their mean width over "
        "that of the normal interval from as many uniform tiles, counted without a model.",
        table(["Class", "Objects", "Held", "Width"], cells),
    ]
    return Report("audit", {"classes": rows, "all": figures(present)}, blocks)


def _plain_width(true: NDArray[np.float64], tiles: int, seed: int) -> NDArray[np.float64]:
    drawn = np.random.default_rng(seed).choice(true, tiles, replace=False)
    return 2 * _NORMAL_90 * len(true) * drawn.std(0, ddof=1) * np.sqrt(1 / tiles - 1 / len(true))
