"""A benchmark's result, which is saved as JSON and as a Markdown page with plots."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rs_imagery import write_text

BLUE, ORANGE = "#2f6ba8", "#e0782c"


@dataclass(frozen=True)
class Report:
    """What a benchmark found.

    Attributes:
        name: The benchmark's command, which also names the report's files.
        results: The figures, as JSON values.
        blocks: The page, as pieces of Markdown and plots. The first is its heading.
        failures: A sentence for each check that failed.
    """

    name: str
    results: Mapping[str, Any]
    blocks: Sequence["str | Plot"]
    failures: Sequence[str] = field(default_factory=list)

    @property
    def content(self) -> dict[str, Any]:
        """The object that the JSON file holds."""
        return {"benchmark": self.name, **self.results, "failures": list(self.failures)}

    def markdown(self, plots: Path | None = None) -> str:
        """Return the page. Its plots are saved in the folder `plots`, or else are left out."""
        failed = [f"**Failed:** {escaped(failure)}" for failure in self.failures]
        blocks = [*self.blocks[:1], *failed, *self.blocks[1:]]
        if plots:
            blocks = [block.saved(plots) if isinstance(block, Plot) else block for block in blocks]
        return "\n\n".join(block for block in blocks if isinstance(block, str))

    def save(self, folder: Path) -> Path:
        """Write the JSON file, the Markdown page and its plots, and return the page's path."""
        folder.mkdir(parents=True, exist_ok=True)
        write_text(folder / f"{self.name}.json", json.dumps(self.content, indent=2) + "\n")
        write_text(page := folder / f"{self.name}.md", self.markdown(folder) + "\n")
        return page


class Plot:
    """A figure with a panel for each of `x_labels`, and a line across them for each of `rows`."""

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
        """Write the plot into `folder` as a PNG file, and return the Markdown that shows it."""
        handles, labels = self.panels[0].get_legend_handles_labels()
        self.figure.legend(handles, labels, loc="outside upper right", ncols=4, frameon=False)
        self.figure.savefig(folder / f"{self.name}.png", dpi=110)
        return f"![{self.name}]({self.name}.png)"


def table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Return a Markdown table."""
    lines = [heading, ["---"] * len(heading), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def data_name(data: Path | None) -> str:
    """Return what a report calls a dataset. None stands for the demo scenes."""
    return data.resolve().name if data else "the synthetic demo scenes"


def escaped(text: object) -> str:
    """Return the text on one line, with the characters of Markdown and HTML escaped."""
    return re.sub(r"[\\`*_\[\]<>&|~$@]", r"\\\g<0>", " ".join(str(text).split()))
