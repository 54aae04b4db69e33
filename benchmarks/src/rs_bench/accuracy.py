"""`rs-bench accuracy`: the papers' tables on any dataset, with what chance could explain."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from rs_bench.baseline import Baseline
from rs_bench.report import Plot, Report, escaped, table
from rs_bench.study import Study
from rs_bench.tables import Table
from rs_engine.errors import UsageError
from rs_eval import Estimate, Ranking, resample_map

# Wide, since short runs are noisy: on NWPU, two seeds of one FGAA-FPN row differ by up to 0.06.
_REGRESSION = 0.08
_MEASURES = {"map50_area": 0.5, "map75_area": 0.75}


def report(study: Study, tables: Sequence[Table], seeds: int, baseline: Baseline | None) -> Report:
    rows = {f"{own.app}/{row.name}": (own.app, row) for own in tables for row in own.rows}
    for app, row in rows.values():
        study.check(app, row)
    if baseline:
        baseline.require(study.conditions, set(rows))
    runs: dict[str, list[Ranking]] = {name: [] for name in rows}
    for seed in range(seeds):
        for name, (app, row) in rows.items():
            runs[name].append(study.run(app, row, seed))

    results = [_compared(own, [runs[f"{own.app}/{r.name}"] for r in own.rows]) for own in tables]
    guarded = {name: fmean(run.mean_ap() for run in own) for name, own in runs.items()}
    failures = [
        f"{name}: map50_area fell from {earlier:.3f} to {guarded[name]:.3f}."
        for name, earlier in (baseline.guarded.items() if baseline else ())
        if guarded.get(name, earlier) < earlier - _REGRESSION
    ]
    blocks: list[str | Plot] = [
        f"# Accuracy on {escaped(study.conditions['data'])}",
        _method(study, seeds, images=len(next(iter(runs.values()))[0].objects)),
    ]
    for own, result in zip(tables, results, strict=True):
        blocks += [f"## {own.title}", _table(own, result["rows"]), *own.notes]
        blocks.append(_plot(own, result["rows"]))
    content = {"conditions": study.conditions, "seeds": seeds, "tables": results}
    return Report("accuracy", content | {"guarded": guarded}, blocks, failures)


def verdict(difference: Estimate) -> str:
    if len(difference.by_seed) < 2:
        return "one seed cannot tell"
    if difference.differs_from_zero:
        return "better" if difference.value > 0 else "worse"
    if min(difference.low, *difference.by_seed) > 0:
        return "higher on every seed, but not proven"
    if max(difference.high, *difference.by_seed) < 0:
        return "lower on every seed, but not proven"
    return "not distinguishable"


def _compared(own: Table, runs: Sequence[Sequence[Ranking]]) -> dict[str, Any]:
    if len({run.objects.shape for row in runs for run in row}) > 1:
        raise UsageError("These runs were scored on different images. Choose another --out.")
    rows: list[dict[str, Any]] = [
        {"row": row.name, "title": row.title, "published": row.published}
        | {
            name.removesuffix("_area"): fmean(run.mean_ap(iou, "eleven_point") for run in of_row)
            for name, iou in _MEASURES.items()
        }
        | {"differences": {}}
        for row, of_row in zip(own.rows, runs, strict=True)
    ]
    for name, iou in _MEASURES.items():
        scores = [resample_map(of_row, iou) for of_row in runs]
        for row, score in zip(rows, scores, strict=True):
            row[name] = score.estimate()._asdict()
            if score is not scores[0]:
                difference = (score - scores[0]).estimate()
                row["differences"][name] = difference._asdict() | {"verdict": verdict(difference)}
    return {"table": own.name, "published": own.published, "rows": rows}


def _method(study: Study, seeds: int, images: int) -> str:
    steps = f"{study.steps:,} steps" if study.steps else "its full schedule"
    given = ", ".join(f"{name}={value}" for name, value in study.changes.items())
    changes = f" with {escaped(given)}" if given else ""
    return (
        f"The `{study.preset}` preset{changes}, {steps} a run, on {escaped(study.hardware)}. "
        f"Seeds a row: {seeds}. Rows with one seed see the same windows in the same order. "
        f"Images scored: {images:,}.\n\n"
        "mAP50 and mAP75 are 11-point. Rows are compared with the first on all-point mAP, and "
        "brackets hold 95 % intervals from a paired bootstrap over images. A row is better or "
        "worse if its interval leaves out 0 and a t-test over the seeds agrees. "
        "The papers' figures are percentages, from their own datasets and schedules."
    )


def _table(own: Table, rows: Sequence[dict[str, Any]]) -> str:
    def difference(row: dict[str, Any], name: str) -> str:
        text = "{value:+.3f} [{low:+.3f}, {high:+.3f}], {verdict}"
        return text.format(**row["differences"][name]) if row["differences"] else "–"

    heading = [
        "Row",
        "mAP50",
        "mAP75",
        "`map50_area` by seed",
        *(f"Δ `{name}`" for name in _MEASURES),
    ]
    lines = [
        [
            row["title"],
            f"{row['map50']:.3f}",
            f"{row['map75']:.3f}",
            ", ".join(f"{value:.3f}" for value in row["map50_area"]["by_seed"]),
            *(difference(row, name) for name in _MEASURES),
            *[row["published"]] * bool(own.published),
        ]
        for row in rows
    ]
    return table(heading + [f"Paper: {own.published}"] * bool(own.published), lines)


def _plot(own: Table, rows: Sequence[dict[str, Any]]) -> Plot:
    labels = ["map50_area", f"difference from {rows[0]['title']}"]
    plot = Plot(own.name, [row["title"] for row in rows], labels)
    plot.panels[1].axvline(0, color="black", linewidth=0.8)
    for n, row in enumerate(rows):
        estimates = row["map50_area"], row["differences"].get("map50_area")
        for panel, estimate in zip(plot.panels, estimates, strict=True):
            if estimate:
                value, low, high, by_seed = (estimate[name] for name in Estimate._fields)
                hidden = "_" * bool(n)  # from the legend
                panel.plot([low, high], [n, n], color="#2f6ba8", label=f"{hidden}95 % over images")
                panel.plot(value, n, "o", color="#2f6ba8", label=f"{hidden}mean")
                panel.plot(by_seed, [n] * len(by_seed), "x", color="#e0782c", label=f"{hidden}seed")
    return plot
