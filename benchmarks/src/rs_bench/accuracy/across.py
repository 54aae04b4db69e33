"""`rs-bench accuracy` on several datasets: each row's gain on each of them, and its mean gain."""

from collections.abc import Mapping, Sequence
from typing import Any

from rs_bench.accuracy.comparison import MEASURES, Runs, verdict
from rs_bench.accuracy.tables import Table
from rs_bench.report import Report, escaped, table
from rs_eval import Resampled, resample_map


def report(tables: Sequence[Table], runs: Mapping[str, Runs], method: str) -> Report:
    """Return the tables over all datasets, given each dataset's runs by its name."""
    blocks = [
        f"# Accuracy on {escaped(', '.join(runs))}",
        f"{method} The first row of a table holds its all-point mAP, and the others hold their "
        "difference from it. Every dataset counts equally in the mean. The folder of each dataset "
        "has its own report.",
    ]
    results = []
    for paper in tables:
        blocks.append(f"## {paper.title}")
        for measure, iou in MEASURES.items():
            rows = _compared(paper, runs, iou)
            results.append({"table": paper.name, "measure": measure, "rows": rows})
            blocks.append(table([f"`{measure}`", *map(escaped, runs), "Mean"], _cells(rows)))
    return Report("accuracy", {"datasets": list(runs), "tables": results}, blocks)


def _compared(paper: Table, runs: Mapping[str, Runs], iou: float) -> list[dict[str, Any]]:
    """Return the first row's scores, and each further row's difference from them."""
    first, *others = (
        [resample_map(by_row[key], iou) for by_row in runs.values()] for key in paper.keyed_rows
    )
    gains = [[a - b for a, b in zip(row, first, strict=True)] for row in others]
    results = []
    for row, figures in zip(paper.rows, [first, *gains], strict=True):
        mean = Resampled.mean(figures).estimate()
        by_dataset = dict(zip(runs, (f.estimate()._asdict() for f in figures), strict=True))
        result = {"row": row.name, "title": row.title, "datasets": by_dataset}
        judged = {} if figures is first else {"verdict": verdict(mean)}
        results.append(result | {"mean": mean._asdict() | judged})
    return results


def _cells(rows: Sequence[dict[str, Any]]) -> list[list[str]]:
    gain = "{value:+z.3f}", "{value:+z.3f} [{low:+.3f}, {high:+.3f}], {verdict}"
    lines = []
    for row in rows:
        each, mean = gain if "verdict" in row["mean"] else ("{value:.3f}",) * 2
        cells = [each.format(**figure) for figure in row["datasets"].values()]
        lines.append([row["title"], *cells, mean.format(**row["mean"])])
    return lines
