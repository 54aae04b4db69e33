"""`inspect`: what was read from a dataset, and what looks wrong."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rs_engine.cli.printing import print_json, print_lines, print_table
from rs_engine.detection.data.contact_sheet import contact_sheet
from rs_engine.detection.data.images import at_one_resolution, fit_to_images
from rs_engine.detection.data.options import LabelOptions
from rs_engine.detection.settings import DataSettings
from rs_engine.messages import log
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
    count_images,
)
from rs_imagery.datasets.dataset import BY_BLOCKS
from rs_imagery.datasets.hold_out.rule import Split

_PERCENTILES = (5, 50, 95)
_PRINTED_PROBLEMS = 30
_LONGEST_NAME = 50  # characters, which take up to four bytes each
_PAST_THE_EDGE = 0.5  # pixels, which allows for rounding


def inspect(
    data: Path,
    labelling: LabelOptions,
    bands: Sequence[int] | None,
    out: Path | None,
    as_json: bool,
    images: bool,
) -> None:
    """Print what the dataset holds, and then raise `DataError` if `train` would refuse it.

    Without `out`, the page goes under `runs`, and with `as_json` too there is none.
    """
    page = _writable_page(out, data) if out or not as_json else None
    problems, reading = Problems(gather=True), Reading(bands)
    dataset = labelling.read(data, images=False, problems=problems)
    with RasterStore(0, reading=reading) as store:
        notes = [*dataset.notes, *_check_training(dataset, store if images else None, problems)]
        readable = _check_images(dataset, store if images else None, problems)
    notes = list(dict.fromkeys(notes))
    summary: dict[str, Any] = {
        "format": dataset.layout,
        "splits": {name: _counts(split, dataset.classes) for name, split in dataset.splits.items()},
        "sizes": _sizes(dataset),
        "problems": [*dict.fromkeys(problems.faults), *problems.doubts],
        "faults": len(set(problems.faults)),
        "notes": notes,
    }
    verdict = (
        f"Format: {dataset.layout}. Problems: {len(summary['problems'])}, of which "
        f"{summary['faults']} would stop training."
    )
    if as_json:
        print_json(summary)
    else:
        print_table(_count_rows(summary))
        shown = summary["problems"][:_PRINTED_PROBLEMS]
        if more := len(summary["problems"]) - len(shown):
            shown.append(f"... and {more:,} more.")
        print_lines(verdict, *shown, *notes)
    if page:
        text = "Length is a box's longer side in pixels: the 5th, 50th and 95th percentiles."
        sections = [
            ReportSection("Objects", text, table=_count_rows(summary)),
            contact_sheet(readable, dataset.classes, reading),
            ReportSection("Problems", "\n".join(summary["problems"]) or "None."),
        ]
        with Record(page.parent, "inspect").writing(page.name) as path:
            write_report(path, f"Dataset: {data.resolve().name}", [verdict, *notes], {}, sections)
        log.info(f"The contact sheet, and every problem: {page}")
    if faults := summary["faults"]:
        raise DataError(
            f"{data} has problems that would stop training: {faults:,}. "
            f"The first is this. {problems.faults[0]}"
        )


def _writable_page(out: Path | None, data: Path) -> Path:
    """Return where the page goes, once it is clear that it can be written there."""
    if out:
        page = out if out.suffix.lower() == ".html" else out / "inspect.html"
    else:
        record, stem = (
            Record(Path("runs"), "inspect"),
            f"inspect-{data.resolve().stem[:_LONGEST_NAME]}",
        )
        pages = (record.folder / f"{stem}{f'-{n}' * (n > 1)}.html" for n in count(1))
        page = next(page for page in pages if record.may_replace(page.name))
    Record(page.parent, "inspect").check([page.name])
    return page


def _check_training(
    dataset: Dataset, store: RasterStore | None, problems: Problems
) -> Sequence[str]:
    """Take the steps that `train` starts with, note what would stop it, and return its notes.

    Without a `store`, the steps that read the images are left out.
    """
    notes: Sequence[str] = ()
    with problems.noting():
        held = dataset.renamed({}).for_training(rule=BY_BLOCKS if store else Split)
        splits, notes = held.splits, held.notes
        if store:
            settings = DataSettings().model_copy(update={"bands": store.reading.bands})
            fitted = fit_to_images(splits["train"], store, settings)
            settings = settings.model_copy(
                update={name.removeprefix("data."): value for name, value in fitted.items()}
            )
            for scene in track([*splits["train"], *splits["val"]], "Reading images"):
                with problems.noting():
                    at_one_resolution(scene, store, settings)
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
        if size and not scenes[0].window:
            problems.doubts += _past_the_edge(scenes[0], size)
    return readable


def _past_the_edge(scene: Scene, size: tuple[int, int]) -> Iterator[str]:
    corners = scene.objects.polygons.numpy()
    beyond = np.maximum(-corners, corners - size).max((1, 2))
    for n in np.flatnonzero(beyond > _PAST_THE_EDGE).tolist():
        yield f"{scene.places[n]}: a corner lies {beyond[n]:.1f} px past the edge, and is kept."


def _counts(scenes: Sequence[Scene], classes: Sequence[str]) -> dict[str, Any]:
    counts = Counter(label for scene in scenes for label in scene.objects.labels.tolist())
    return {
        "images": count_images(scenes),
        "objects": counts.total(),
        "ignored": sum(int(scene.objects.ignore.sum()) for scene in scenes),
        "classes": {classes[label]: n for label, n in sorted(counts.items())},
    }


def _sizes(dataset: Dataset) -> dict[str, dict[str, list[float]]]:
    objects = [scene.objects for split in dataset.splits.values() for scene in split]
    if not objects:
        return {}
    sides = torch.cat([drawn.boxes[:, 2:4] for drawn in objects]).double().numpy()
    labels = torch.cat([drawn.labels for drawn in objects]).numpy()
    return {
        dataset.classes[label]: dict(
            zip(
                ("length_px", "width_px"),
                np.percentile(sides[labels == label], _PERCENTILES, 0).T.round(1).tolist(),
                strict=True,
            )
        )
        for label in np.unique(labels)
    }


def _count_rows(summary: Mapping[str, Any]) -> list[list[str]]:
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
        [title, *(f"{split[key]:,}" for split in splits), "", ""]
        for title, key in (
            ("all objects", "objects"),
            ("difficult or crowd", "ignored"),
            ("images", "images"),
        )
    ]
    return [["class", *summary["splits"], "length, px", "width, px"], *rows, *totals]
