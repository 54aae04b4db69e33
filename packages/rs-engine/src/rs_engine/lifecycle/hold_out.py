"""The hold-out in a run of any task: making it, storing it, and having no score without one."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from rs_engine.cli.printing import print_lines
from rs_engine.config.model_file import MODEL_FILE, checked_field, copy_model, read_fields
from rs_engine.lifecycle.start import Launch
from rs_engine.reports.page import ReportSection
from rs_engine.task import Evaluation, Samples, Task
from rs_engine.training.checkpoint import Checkpoint
from rs_imagery import Scene
from rs_imagery.datasets.hold_out.first_release import CURRENT, is_first_release, with_held_out
from rs_imagery.datasets.hold_out.learned import Learned
from rs_imagery.datasets.hold_out.origins import Origins
from rs_imagery.datasets.hold_out.rule import NO_SCORE, Cut, Rule, Split, hold_out
from rs_imagery.datasets.hold_out.shares import SHARE, count_objects
from rs_imagery.raster.decoding.checksums import tile_fingerprints

NO_SCORE_KEY = "no_score"


@dataclass(frozen=True)
class HoldOut:
    """How one run splits its data. A run that the first release began keeps the split it had."""

    cut: Cut
    start: Learned  # what its model had learned before
    first_release: bool = False

    @classmethod
    def of(cls, launch: Launch, cut: Cut, start: Iterable[str] = ()) -> "HoldOut":
        """`start` is what the model given to `--init` has learned."""
        if not launch.resume:
            return cls(cut, Learned(start))
        checkpoint = Checkpoint.find(launch.folder)
        path = checkpoint.path if checkpoint else launch.folder / MODEL_FILE
        fields = checkpoint.recipe.model if checkpoint else read_fields(path)
        if is_first_release(learned := stored_record(path, fields)):
            return cls(cut, learned, first_release=True)
        return cls(cut, Learned(checked_field(path, fields.get("start", start), frozenset[str])))

    def rule(self, first_release: Rule, share: float = SHARE) -> Rule:
        def current(train: list[Scene], val: list[Scene]) -> Split:
            return hold_out(train, val, self.cut, with_held_out(self.start, train), share)

        return first_release if self.first_release else current

    def scored(self, split: Split) -> list[Scene]:
        """Return what the run is scored on. The first release's `val` may hold what is learned."""
        if not self.first_release:
            return split.val
        scenes, learned = [*split.train, *split.val], Learned.of(split.train).after(self.start)
        parts = learned.unseen_parts(split.val, scenes, Origins(scenes), self.cut == "blocks")
        return list(chain(*parts)) if count_objects(chain(*parts)) else []

    def fields(self, split: Split, scored: Sequence[Scene]) -> dict[str, list[str]]:
        """Return `learned` for the model's file, and with it what a checkpoint needs."""
        whole = set(map(id, chain(split.train, scored)))
        divided = [*split.divided, *(scene for scene in split.val if id(scene) not in whole)]
        entries = Learned.of(split.train, scored, divided).after(self.start).entries
        if self.first_release:
            return {"learned": sorted(entries)}
        return {"learned": sorted(entries | {CURRENT}), "start": sorted(self.start.entries)}

    def tile_inputs(self, split: Split) -> dict[str, str]:
        """Return the tiles under each VRT by name, so that resuming can tell what has changed."""
        images = dict.fromkeys(scene.require_image() for scene in (*split.train, *split.val))
        inputs: dict[str, str] = {}
        for image in () if self.first_release else images:
            for tile, fingerprint in tile_fingerprints(image).items():
                name = f"the tile {tile.name} under {image.name}"
                inputs[name] = inputs.get(name, "") + fingerprint
        return inputs


@dataclass(frozen=True)
class RecordedTask:
    """A task whose model file also gets `learned`, and that has no score if nothing is held out."""

    task: Task
    learned: Sequence[str]
    has_val: bool
    figures: Sequence[str]  # the keys of its metrics

    @property
    def model(self) -> nn.Module:
        return self.task.model

    @property
    def samples(self) -> Samples:
        return self.task.samples

    def losses(self, batch: list[Any], progress: float) -> dict[str, Tensor]:
        return self.task.losses(batch, progress)

    def save(self, path: Path) -> None:
        self.task.save(path)
        copy_model(path, path, learned=self.learned)

    def evaluate(self) -> Evaluation:
        return self.task.evaluate() if self.has_val else no_score(self.figures)


def no_score(figures: Sequence[str], reason: str = NO_SCORE) -> Evaluation:
    """Return an evaluation in which these figures are left empty, with the reason."""
    metrics = dict.fromkeys(figures) | {"images": 0, NO_SCORE_KEY: reason}
    return Evaluation(metrics, {}, [ReportSection("No score", reason)])


def print_outcome(
    metrics: Mapping[str, Any], print_scores: Callable[[Mapping[str, Any]], None]
) -> None:
    """Print a run's scores, or why it has none."""
    if NO_SCORE_KEY in metrics:
        print_lines(metrics[NO_SCORE_KEY])
    else:
        print_scores(metrics)


def stored_record(path: Path, fields: Mapping[str, Any]) -> Learned:
    return Learned(checked_field(path, fields.get("learned", ()), frozenset[str]))
