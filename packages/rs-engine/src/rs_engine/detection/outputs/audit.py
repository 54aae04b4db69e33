"""An audit: a random sample of a folder's tiles, and the totals that checking it gives."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from rs_boxes import Detections
from rs_engine.detection.checking.counting import CheckedScenes, TileCounts, count_tiles, covered
from rs_engine.detection.checking.page import PageImage, PageTile, Sought, write_page
from rs_engine.detection.data.opening import AnyDataset, LabelOptions
from rs_engine.detection.outputs.finished import (
    Finished,
    FinishedImages,
    checksum_if_readable,
    sought_in,
)
from rs_engine.detection.outputs.joint_files import AUDIT_FILES
from rs_engine.detection.totals.searched import Coverage
from rs_engine.errors import UsageError
from rs_engine.lifecycle.results import Metrics
from rs_engine.messages import log
from rs_engine.progress import track
from rs_eval import TileSample
from rs_imagery import (
    LON_LAT,
    DataError,
    Dataset,
    Georeference,
    RasterStore,
    Record,
    merge_classes,
    write_csv,
    write_geojson,
)
from rs_imagery.datasets.formats.checked import sample_of
from rs_imagery.files.tables import rows_of
from rs_imagery.grouping import grouped
from rs_imagery.words import counted

USUAL_TILES = 40
_FEWEST_TILES, _MOST_ON_A_PAGE = 10, 2000
_PAGE, _TABLE, _LAYER = AUDIT_FILES
_ABOUT_THE_PAGE = (
    "These tiles are a random sample. Check every one, including those that look empty: skipping "
    "any would bias the count."
)


def audit(
    folder: Path,
    tiles: int | None,
    seed: int | None,
    labels: AnyDataset | None,
    options: LabelOptions,
) -> Metrics:
    """Write a sample of the folder's tiles, or return the totals that checked `labels` give."""
    sample, checked = Audit.of(folder, USUAL_TILES, 0), None
    if isinstance(labels, Dataset):
        checked = options.open(labels)
    elif labels is not None:
        on_map = [Path(image.source) for image in sample.images if image.georeference]
        checked = options.read(labels, images=False, other_images=[*filter(Path.exists, on_map)])
    drawn = sample_of(checked.root) if checked and checked.format == "checked" else {}
    tiles = drawn.get("tiles", USUAL_TILES) if tiles is None else tiles
    seed = drawn.get("seed", 0) if seed is None else seed
    if tiles < _FEWEST_TILES or seed < 0:
        raise UsageError(f"Give at least {_FEWEST_TILES} --tiles, and a --seed of 0 or more.")
    sample = replace(sample, count=tiles, seed=seed)
    about = {"tiles": len(sample.drawn), "all_tiles": len(sample.population), "seed": seed}
    return Metrics(about | (sample.totals(checked) if checked else sample.write()))


@dataclass(frozen=True)
class Audit:
    """A sample of `count` tiles from the `images` of a folder of results."""

    folder: Path
    images: Sequence[Finished]
    count: int
    seed: int

    @classmethod
    def of(cls, folder: Path, count: int, seed: int) -> Self:
        """Return the audit of all that a folder holds."""
        images = sorted(stored := FinishedImages(folder), key=lambda image: image.name.casefold())
        if stored.unreadable:
            raise DataError(
                f"The record of {counted(len(stored.unreadable), 'image')} in {folder} is "
                "damaged or outdated. Run `predict` on all of its images again, with --overwrite."
            )
        if not any(image.tiling.areas.any() for image in images):
            raise UsageError(
                f"{folder} holds no searched image. Give the --out folder of a `predict`, together "
                "with the hidden folder `.written` inside it."
            )
        if overlap := Coverage([stored.searched(image) for image in images]).overlap:
            raise UsageError(
                f"The images in {folder} overlap, such as {' and '.join(overlap)}, so an "
                "audit would count some objects twice. Run `predict` again with --mosaic."
            )
        return cls(folder, images, count, seed)

    @cached_property
    def population(self) -> list[tuple[int, int]]:
        """Every searched tile, as the number of its image and its number there."""
        with_area = (np.flatnonzero(image.tiling.areas).tolist() for image in self.images)
        return [(number, tile) for number, tiles in enumerate(with_area) for tile in tiles]

    @cached_property
    def drawn(self) -> list[tuple[int, int]]:
        """The tiles of the sample, in the order of the draw."""
        return [self.population[number] for number in self._sample.tiles]

    def write(self) -> dict[str, Any]:
        """Write the sample as a page, a table and any map layer. Return it, and the page's path."""
        if len(self.drawn) > _MOST_ON_A_PAGE:
            raise UsageError(f"A page holds at most {_MOST_ON_A_PAGE:,} tiles. Give fewer --tiles.")
        (record := Record(self.folder, "audit")).check(AUDIT_FILES)
        pictured = {}
        for number, tiles in track(list(grouped(self.drawn).items()), "Cutting tiles"):
            image, found = self.images[number], self._found(number)
            source = PageImage(str(self._source(image)), image.fingerprint, image.size)
            with RasterStore(reading=image.reading, verify=False) as store:
                store.swept = ()
                raster = store.open(Path(source.path))
                for tile in tiles:
                    pictured[number, tile] = source, PageTile.of(raster, image.tiling, tile, found)
        with record.writing(_PAGE) as path:
            arguments = {"tiles": self.count, "seed": self.seed}
            ordered = [pictured[tile] for tile in self.drawn]
            write_page(path, [_ABOUT_THE_PAGE], self.sought, ordered, arguments)

        images = [self.images[number] for number, _ in self.drawn]
        windows = [self.images[number].tiling.window(tile) for number, tile in self.drawn]
        fields = {"tile": [*range(1, len(images) + 1)], "image": [i.given for i in images]}
        fields |= {name: [getattr(w, name) for w in windows] for name in windows[0]._fields}
        fields["weight"] = self._sample.weights.round(3).tolist()
        with record.writing(_TABLE) as path:
            write_csv(path, [list(fields), *zip(*fields.values(), strict=True)])
        record.remove(_LAYER)
        if on_map := [n for n, image in enumerate(images) if image.georeference]:
            corners = [
                Georeference(*grid).to_map(
                    np.array([(w.x, w.y), (w.right, w.y), (w.right, w.bottom), (w.x, w.bottom)]),
                    LON_LAT,
                )
                for image, w in zip(images, windows, strict=True)
                if (grid := image.georeference)
            ]
            with record.writing(_LAYER) as path:
                rows = {name: [values[n] for n in on_map] for name, values in fields.items()}
                write_geojson(path, np.array(corners), rows)
        if 0 < len(on_map) < len(images):
            log.info(f"{_LAYER} has only the tiles of georeferenced images. {_TABLE} lists all.")
        return {"page": str(self.folder / _PAGE), "sample": rows_of(fields)}

    def totals(self, checked: Dataset) -> dict[str, Any]:
        """Return each class's total with its interval, and the model's precision and recall."""
        classes, labelled = merge_classes(self.sought.classes, checked.classes)
        counts = self.counts(checked.with_classes_first(self.sought.classes))
        detected = self.detected(len(classes))
        totals = self._sample.totals(detected, counts.objects)
        weighted = TileCounts(*(self._sample.weights @ column for column in counts))

        def quality(labels: list[int]) -> dict[str, float | None]:
            labels = [label for label in labels if label in self.sought.labels]
            objects, found, kept, right, _ = (float(column[labels].sum()) for column in weighted)
            precision, recall = (
                round(a / b, 3) if b else None for a, b in ((right, kept), (found, objects))
            )
            return {"precision": precision, "recall": recall}

        by_class = {}
        for label in sorted({*self.sought.labels, *labelled}):
            estimate, low, high = (float(column[label]) for column in totals)
            total = {"estimate": round(estimate, 1), "low": int(low), "high": int(high)}
            figures = total | {"checked": int(counts.objects[:, label].sum())} | quality([label])
            known = label in labelled and not weighted.crowds[label]
            kept = {"kept": int(detected[:, label].sum())}
            by_class[classes[label]] = (figures if known else dict.fromkeys(figures)) | kept
        if lacking := ", ".join(classes[n] for n in self.sought.labels if n not in labelled):
            log.info(f"The labels have none of these classes, which so get no total: {lacking}.")
        if crowded := ", ".join(classes[n] for n in np.flatnonzero(weighted.crowds)):
            log.info(f"These classes get no total, as the tiles hold uncounted crowds: {crowded}.")
        # The variance falls with 1/n - 1/T, for n of T tiles.
        drawn, every = len(self.drawn), len(self.population)
        more = math.ceil(4 * drawn * every / (every + 3 * drawn)) - drawn
        return {"classes": by_class, **quality(sorted(set(labelled))), "more_tiles": more}

    def counts(self, checked: Dataset) -> TileCounts:
        """Return the counts in the drawn tiles, or refuse labels that do not cover them all."""
        scenes = CheckedScenes([scene for split in checked.splits.values() for scene in split])
        counts, unchecked = dict[tuple[int, int], Any](), []
        for number, tiles in grouped(self.drawn).items():
            image, found = self.images[number], self._found(number)
            own = scenes.of_image(Path(image.source), image.fingerprint)
            done = covered(own, [image.tiling.outline(tile) for tile in tiles])
            unchecked += [
                (number, tile) for tile, is_done in zip(tiles, done, strict=True) if not is_done
            ]
            if all(done):
                own[0].check_size(image.size)
                kept, kinds = found[found.columns["kept"]], len(checked.classes)
                columns = count_tiles(own, kept, image.tiling, tiles, kinds, image.sought)
                counts |= {(number, t): rows for t, *rows in zip(tiles, *columns, strict=True)}
        if unchecked:
            first = min(map(self.drawn.index, unchecked))
            raise DataError(
                f"{checked.root} does not cover {len(unchecked):,} of the sample's "
                f"{counted(len(self.drawn), 'tile')}, starting with tile {first + 1}, in "
                f"{self.images[self.drawn[first][0]].given}. This is the sample of --tiles "
                f"{self.count} --seed {self.seed}. Run `audit` with those and no --checked, "
                "and finish the tiles on its page. If `predict` has changed the folder since you "
                "began, the sample has changed too."
            )
        return TileCounts(*np.array([counts[tile] for tile in self.drawn]).swapaxes(0, 1))

    def draw(self, count: int, seed: int) -> TileSample:
        """Return a sample of the `population`."""
        areas = np.concatenate([image.tiling.areas for image in self.images])
        return TileSample.draw(self._per_tile[:, 0], areas[areas > 0], count, seed)

    def detected(self, classes: int) -> np.ndarray:
        """Return the kept detections (tiles, classes). The model's classes come first."""
        return np.pad(self._per_tile[:, 1:], ((0, 0), (0, classes - len(self.sought.classes))))

    @cached_property
    def _sample(self) -> TileSample:
        return self.draw(self.count, self.seed)

    @cached_property
    def _per_tile(self) -> np.ndarray:
        """For each searched tile, its expected objects and then each class's kept detections."""
        tables = []
        for number, image in enumerate(self.images):
            found, tiling = self._found(number), image.tiling
            tiles = tiling.tiles_of(found.boxes[:, :2].numpy())
            table = np.zeros((len(tiling.areas) + 1, 1 + len(image.sought.classes)))
            np.add.at(table[:, 0], tiles, found.columns["chance"].numpy())
            np.add.at(table, (tiles, 1 + found.labels.numpy()), found.columns["kept"].numpy())
            tables.append(table[:-1][tiling.areas > 0])  # The last row is for no tile.
        return np.concatenate(tables)

    @cached_property
    def sought(self) -> Sought:
        """What the searches looked for."""
        return sought_in(self.images)

    def _found(self, number: int) -> Detections:
        return FinishedImages(self.folder).detections(self.images[number])[1]

    def _source(self, image: Finished) -> Path:
        """Return an image's file, which may have been copied together with the folder."""
        for path in (Path(image.source), image.beside(self.folder)):
            if path and checksum_if_readable(path) == image.fingerprint:
                return Path(os.path.abspath(path))  # noqa: PTH100 (`resolve` would follow links)
        raise DataError(
            f"{image.source} has been moved or changed since it was searched. Put it back, or run "
            "`predict` on it again."
        )
