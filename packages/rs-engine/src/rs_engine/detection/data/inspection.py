"""Inspecting a dataset: what was read from it, and every problem that training would meet."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rs_engine.config.settings import changed
from rs_engine.detection.data.images import at_one_resolution, fit_to_images
from rs_engine.detection.data.opening import LabelOptions
from rs_engine.detection.data.scene_pictures import contact_sheet
from rs_engine.detection.settings import RequestedData
from rs_engine.loading.prefetch import map_ahead
from rs_engine.progress import track
from rs_engine.reports.page import ReportSection, write_report
from rs_imagery import (
    DataError,
    Dataset,
    Problems,
    RasterStore,
    Reading,
    Record,
    Scene,
)
from rs_imagery.datasets.dataset import DETECTION_RULE
from rs_imagery.datasets.hold_out.rule import Split
from rs_imagery.words import counted

_LONGEST_NAME = 50  # characters, which take up to four bytes each
_PAST_THE_EDGE = 0.5  # pixels, which allows for rounding
_ABOUT_TILES = (
    "An object near the edge between tiles is learned from one of them. The others list it too, as "
    "an object to ignore, so the counts here include those repeats."
)
_JPEG, _MOST_THREADS = (".jpg", ".jpeg"), 4  # More threads would only wait for Python.
_TOTALS = {"all objects": "objects", "difficult or crowd": "ignored", "images": "images"}


@dataclass(frozen=True, repr=False)
class Inspection:
    """What a dataset holds, and what is wrong with it.

    Attributes:
        summary: What `inspect --json` prints: `format`, `splits`, `sizes`, `problems`, `faults`
            and `notes`. The problems that would stop training come first, and `faults` counts them.
        page: The HTML page with a contact sheet, if one was written.
    """

    summary: dict[str, Any]
    page: Path | None = None

    @property
    def verdict(self) -> str:
        """One line that names the format and counts the problems."""
        problems, faults = len(self.summary["problems"]), self.summary["faults"]
        found = f"{counted(problems, 'problem')}, of which {faults:,} would stop training"
        found = found if problems else "no problems"
        return f"The dataset's format is {self.summary['format']}. It has {found}."

    def __repr__(self) -> str:
        return f"<Inspection: {self.verdict}>"


def inspect_dataset(
    root: Path, options: LabelOptions, bands: Sequence[int] | None, images: bool, out: Path | None
) -> Inspection:
    """Return every problem that `train` would meet, and write a page about them to `out`."""
    page = out and (out if out.suffix.lower() == ".html" else out / "inspect.html")
    if page:
        Record(page.parent, "inspect").check([page.name])
    problems, reading = Problems(gather=True), Reading(bands)
    dataset = options.read(root, images=False, problems=problems)
    with RasterStore(0, reading=reading) as store:
        if images:
            _decode_ahead(dataset, store)
        notes = [*dataset.notes, *_check_training(dataset, store if images else None, problems)]
        readable = _check_images(dataset, store if images else None, problems)
    if any(scene.neighbours for scenes in dataset.splits.values() for scene in scenes):
        notes.append(_ABOUT_TILES)
    faults, notes = list(dict.fromkeys(problems.faults)), list(dict.fromkeys(notes))
    found: dict[str, Any] = {"problems": [*faults, *problems.doubts], "faults": len(faults)}
    inspection = Inspection(summary := dataset.summary() | found | {"notes": notes}, page)
    if page:
        text = "Length is a box's longer side in pixels: the 5th, 50th and 95th percentiles."
        sections = [
            ReportSection("Objects", text, table=count_rows(summary)),
            contact_sheet(readable, dataset.classes, reading),
            ReportSection("Problems", "\n".join(summary["problems"]) or "None."),
        ]
        with Record(page.parent, "inspect").writing(page.name) as path:
            title = f"Dataset: {root.resolve().name}"
            write_report(path, title, [inspection.verdict, *notes], {}, sections)
    return inspection


def default_page(root: Path) -> Path:
    """Return a path under `runs`, named after the dataset, that holds no file of the user's."""
    record, stem = Record(Path("runs"), "inspect"), root.resolve().stem[:_LONGEST_NAME]
    names = (f"inspect-{stem}{f'-{n}' * (n > 1)}.html" for n in count(1))
    return record.folder / next(filter(record.may_replace, names))


def _decode_ahead(dataset: Dataset, store: RasterStore) -> None:
    """Have `store` check the JPEG files on all cores. It remembers those that are sound."""

    def attempt(path: Path) -> None:
        with suppress(DataError, OSError):  # It is met again, and reported, in its turn.
            store.open(path)

    images = (scene.image for scenes in dataset.splits.values() for scene in scenes)
    jpegs = [*{image: None for image in images if image and image.suffix.lower() in _JPEG}]
    threads = min(torch.get_num_threads(), _MOST_THREADS)
    with closing(map_ahead(attempt, jpegs, 2 * threads, threads)) as attempts:
        for _ in zip(track(jpegs, "Decoding images"), attempts, strict=True):
            pass


def _check_training(
    dataset: Dataset, store: RasterStore | None, problems: Problems
) -> Sequence[str]:
    """Take the steps that `train` starts with, note what would stop it, and return its notes.

    Without a `store`, the steps that read the images are left out.
    """
    notes: Sequence[str] = ()
    with problems.noting():
        held = dataset.renamed({}).for_training(rule=DETECTION_RULE if store else Split)
        splits, notes = held.splits, held.notes
        if store:
            bands = tuple(store.reading.bands or ()) or None
            data = fit_to_images(splits["train"], store, changed(RequestedData(), {"bands": bands}))
            for scene in track([*splits["train"], *splits["val"]], "Reading images"):
                with problems.noting():
                    at_one_resolution(scene, store, data)
    return notes


def _check_images(dataset: Dataset, store: RasterStore | None, problems: Problems) -> list[Scene]:
    """Return the scenes whose images `store` reads through without a fault."""
    by_image: dict[object, list[Scene]] = {}
    for split, scenes in dataset.splits.items():
        for scene in scenes:
            by_image.setdefault(scene.image or (split, scene.name), []).append(scene)
    readable = []
    for scenes in track(list(by_image.values()), "Checking images"):
        size = scenes[0].size
        with problems.noting():
            scenes[0].require_image()
            if store:
                rasters = [scene.open(store) for scene in scenes]
                size = rasters[0].width, rasters[0].height
                readable += scenes
        if size and not (scenes[0].window or scenes[0].objects.points):
            problems.doubts += _past_the_edge(scenes[0], size)
    return readable


def _past_the_edge(scene: Scene, size: tuple[int, int]) -> Iterator[str]:
    corners = scene.objects.polygons.numpy()
    beyond = np.maximum(-corners, corners - size).max((1, 2))
    for n in np.flatnonzero(beyond > _PAST_THE_EDGE).tolist():
        yield f"{scene.sources[n]}: a corner lies {beyond[n]:.1f} px past the edge, and is kept."


def count_rows(summary: Mapping[str, Any]) -> list[list[str]]:
    """Return the table of each class's objects in each split, with their sizes."""
    splits = summary["splits"].values()
    rows = [
        [
            name,
            *(f"{split['classes'].get(name, 0):,}" for split in splits),
            *(" / ".join(f"{n:.0f}" for n in side) for side in sizes.values()),
        ]
        for name, sizes in summary["sizes"].items()
    ]
    totals = [
        [title, *(f"{split[key]:,}" for split in splits), "", ""] for title, key in _TOTALS.items()
    ]
    return [["class", *summary["splits"], "length, px (5/50/95 %)", "width"], *rows, *totals]
