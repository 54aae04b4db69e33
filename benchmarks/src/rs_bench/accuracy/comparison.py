"""`rs-bench accuracy`: the papers' ablation tables on any dataset, with confidence intervals."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from rs_bench.accuracy.study import Study
from rs_bench.accuracy.tables import Table
from rs_bench.report import BLUE, ORANGE, Plot, Report, escaped, table
from rs_engine.errors import UsageError
from rs_eval import Estimate, Ranking, resample_map
from rs_imagery.words import counted

# Short runs are noisy: on NWPU, two seeds of one FGAA-FPN row differ by up to 0.06.
_REGRESSION = 0.08
MEASURES = {"map50_area": 0.5, "map75_area": 0.75}

Runs = Mapping[str, Sequence[Ranking]]
"""The run of each seed, by the key of its row."""


def check_enough(study: Study, app: str, least_objects: int) -> None:
    """Refuse, before anything is trained, if no class has `least_objects` to score."""
    scored = (scene.objects for scene in study.dataset(app).splits["val"])
    counts = Counter(label for each in scored for label in each.labels[~each.ignore].tolist())
    if max(counts.values(), default=0) < least_objects:
        raise UsageError(
            f"No class of {study.conditions['data']} has {least_objects:,} objects to score. "
            "Lower --least-objects."
        )


def train_rows(study: Study, tables: Sequence[Table], seeds: int, least_objects: int = 1) -> Runs:
    """Train each row once for each seed. Classes under `least_objects` are not scored."""
    rows = {key: (paper.app, row) for paper in tables for key, row in paper.keyed_rows.items()}
    for app, row in rows.values():
        study.check(app, row)
    runs: dict[str, list[Ranking]] = {key: [] for key in rows}
    for seed in range(seeds):
        for key, (app, row) in rows.items():
            runs[key].append(study.ranking(app, row, seed).without_rare_classes(least_objects))
    return runs


def report(
    study: Study, tables: Sequence[Table], runs: Runs, earlier: Mapping[str, float] = {}
) -> Report:
    """Return how each row compares with its table's first row.

    A row fails if its `map50_area` is clearly lower than its `earlier` one.
    """
    seeds = len(first := next(iter(runs.values())))
    images = counted(len(first[0].objects), "image")
    results = [_compared(paper, [runs[key] for key in paper.keyed_rows]) for paper in tables]
    guarded = {key: fmean(run.mean_ap() for run in by_seed) for key, by_seed in runs.items()}
    failures = [
        f"{key}: map50_area fell from {before:.3f} to {guarded[key]:.3f}."
        for key, before in earlier.items()
        if guarded[key] < before - _REGRESSION
    ]
    blocks: list[str | Plot] = [
        f"# Accuracy on {escaped(study.conditions['data'])}",
        f"{method(study, seeds, study.changes)} They were scored on {images}.",
        "mAP50 and mAP75 are 11-point. Rows are compared with the first on all-point mAP. "
        "The papers' figures are percentages, from their own datasets and schedules.",
    ]
    for paper, result in zip(tables, results, strict=True):
        blocks += [f"## {paper.title}", _table(paper, result["rows"]), *paper.notes]
        blocks.append(_plot(paper, result["rows"]))
    content = {"conditions": study.conditions, "seeds": seeds, "tables": results}
    return Report("accuracy", content | {"guarded": guarded}, blocks, failures)


def verdict(difference: Estimate) -> str:
    """Return in words what a difference between two rows shows."""
    if len(difference.by_seed) < 2:
        return "one seed cannot tell"
    if difference.differs_from_zero:
        return "better" if difference.value > 0 else "worse"
    if min(difference.low, *difference.by_seed) > 0:
        return "higher on every seed, but not proven"
    if max(difference.high, *difference.by_seed) < 0:
        return "lower on every seed, but not proven"
    return "not distinguishable"


def _compared(paper: Table, runs: Sequence[Sequence[Ranking]]) -> dict[str, Any]:
    """Return a table's results, given each row's run for each seed."""
    if len({run.objects.shape for row in runs for run in row}) > 1:
        raise UsageError("These runs were scored on different images. Choose another --out.")
    rows: list[dict[str, Any]] = [
        {"row": row.name, "title": row.title, "published": row.published, "differences": {}}
        for row in paper.rows
    ]
    for name, iou in MEASURES.items():
        scores = [resample_map(by_seed, iou) for by_seed in runs]
        for row, by_seed, score in zip(rows, runs, scores, strict=True):
            eleven_point = fmean(run.mean_ap(iou, "eleven_point") for run in by_seed)
            row |= {name.removesuffix("_area"): eleven_point, name: score.estimate()._asdict()}
            if score is not scores[0]:
                difference = (score - scores[0]).estimate()
                row["differences"][name] = difference._asdict() | {"verdict": verdict(difference)}
    return {"table": paper.name, "published": paper.published, "rows": rows}


def method(study: Study, seeds: int, changes: Mapping[str, Any]) -> str:
    """Return the sentences that say how the rows were trained and compared."""
    steps = counted(study.steps, "step") if study.steps else "its full schedule"
    given = ", ".join(f"{name}={value}" for name, value in changes.items())
    changed = f" with {escaped(given)}" if given else ""
    return (
        "Brackets hold 95 % intervals from a paired bootstrap over images. A row is better or "
        "worse if its interval leaves out 0 and a t-test over the seeds agrees. "
        f"Each row has {counted(seeds, 'seed')}, and runs with the same seed see the same windows "
        f"in the same order. The runs trained the `{study.preset}` preset{changed} for {steps} on "
        f"{escaped(study.hardware)}."
    )


def _table(paper: Table, rows: Sequence[dict[str, Any]]) -> str:
    def difference(row: dict[str, Any], name: str) -> str:
        text = "{value:+.3f} [{low:+.3f}, {high:+.3f}], {verdict}"
        return text.format(**row["differences"][name]) if row["differences"] else "–"

    heading = ["Row", "mAP50", "mAP75", "`map50_area` by seed"]
    heading += [f"Δ `{name}`" for name in MEASURES]
    lines = [
        [
            row["title"],
            f"{row['map50']:.3f}",
            f"{row['map75']:.3f}",
            ", ".join(f"{value:.3f}" for value in row["map50_area"]["by_seed"]),
            *(difference(row, name) for name in MEASURES),
            *[row["published"]] * bool(paper.published),
        ]
        for row in rows
    ]
    return table(heading + [f"Paper: {paper.published}"] * bool(paper.published), lines)


def _plot(paper: Table, rows: Sequence[dict[str, Any]]) -> Plot:
    labels = ["map50_area", f"difference from {rows[0]['title']}"]
    plot = Plot(paper.name, [row["title"] for row in rows], labels)
    plot.panels[1].axvline(0, color="black", linewidth=0.8)
    for n, row in enumerate(rows):
        estimates = row["map50_area"], row["differences"].get("map50_area")
        for panel, estimate in zip(plot.panels, estimates, strict=True):
            if estimate:
                value, low, high, by_seed = (estimate[name] for name in Estimate._fields)
                hidden = "_" * bool(n)  # The legend leaves out a label that starts so.
                panel.plot([low, high], [n, n], color=BLUE, label=f"{hidden}95 % over images")
                panel.plot(value, n, "o", color=BLUE, label=f"{hidden}mean")
                panel.plot(by_seed, [n] * len(by_seed), "x", color=ORANGE, label=f"{hidden}seed")
    return plot
