"""A benchmark's result as JSON, and as Markdown with plots."""

import json
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rs_engine.cli.printing import print_json
from rs_engine.messages import log
from rs_imagery import write_text


@dataclass(frozen=True)
class Report:
    """`blocks` are the page: Markdown, and a `Plot` wherever one goes."""

    name: str
    results: Mapping[str, Any]
    blocks: Sequence["str | Plot"]
    failures: Sequence[str] = field(default_factory=list)

    def publish(self, folder: Path, as_json: bool) -> None:
        """Write both files and print one of them. Exits with status 1 if anything failed."""
        folder.mkdir(parents=True, exist_ok=True)
        failed = [f"**Failed:** {escaped(failure)}" for failure in self.failures]
        blocks = [*self.blocks[:1], *failed, *self.blocks[1:]]
        page = [block if isinstance(block, str) else block.saved(folder) for block in blocks]
        results = {"benchmark": self.name, **self.results, "failures": list(self.failures)}
        for suffix, text in (("json", json.dumps(results, indent=2)), ("md", "\n\n".join(page))):
            write_text(folder / f"{self.name}.{suffix}", text + "\n")
        if as_json:
            print_json(results)
        else:
            print(*(block for block in blocks if isinstance(block, str)), sep="\n\n", end="\n\n")
        log.info(f"Report: {folder / self.name}.md")
        if self.failures:
            log.info("\n".join(self.failures))
            sys.exit(1)


class Plot:
    """Panels side by side, with one line for each of `rows`, the first on top."""

    def __init__(self, name: str, rows: Sequence[str], x_labels: Sequence[str]) -> None:
        size = 3 + 4 * len(x_labels), 1.3 + 0.38 * len(rows)
        self.name, self.figure = name, Figure(figsize=size, layout="constrained")
        grid = self.figure.subplots(1, len(x_labels), sharey=True, squeeze=False)
        self.panels: list[Axes] = list(grid[0])
        for panel, label in zip(self.panels, x_labels, strict=True):
            panel.set(xlabel=label, ylim=(len(rows) - 0.5, -0.5), axisbelow=True)
            panel.set_yticks(range(len(rows)), rows)
            panel.spines[["top", "right"]].set_visible(False)
            panel.grid(axis="x", alpha=0.25)

    def saved(self, folder: Path) -> str:
        handles, labels = self.panels[0].get_legend_handles_labels()
        self.figure.legend(handles, labels, loc="outside upper right", ncols=4, frameon=False)
        self.figure.savefig(folder / f"{self.name}.png", dpi=110)
        return f"![{self.name}]({self.name}.png)"


def table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [heading, ["---"] * len(heading), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def escaped(text: object) -> str:
    """A user's words, with nothing left in them that Markdown or HTML would act on."""
    return re.sub(r"[\\`*_\[\]<>&|~$@]", r"\\\g<0>", " ".join(str(text).split()))
