"""The files that hold all of a folder's images: counts, zones, pages and some result formats."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from rs_engine.detection.checking.page import PageImage, PageTile, write_page
from rs_engine.detection.confidence.calibration import thinness
from rs_engine.detection.confidence.estimates import Count
from rs_engine.detection.outputs.finished import Finished, FinishedImages, sought_in
from rs_engine.detection.outputs.options import FolderOptions
from rs_engine.detection.outputs.review import (
    ABOUT_THE_PAGE,
    MOST_TILES,
    PAGE_FILE,
    RANKING_FILE,
    ranking,
)
from rs_engine.detection.outputs.unfamiliar import LAYER_FILE, write_layer
from rs_engine.detection.totals.searched import Census, Total
from rs_engine.detection.totals.summary_page import write_summary
from rs_engine.detection.totals.zones import ZoneCounts
from rs_engine.detection.trained import TrainedDetector
from rs_engine.messages import log
from rs_imagery import OUTCOMES_FILE, PICTURE_SUFFIX, Georeference, Record, write_csv
from rs_imagery.results import formats_of
from rs_imagery.results.features import MapLayer
from rs_imagery.results.interface import FolderFormat, ImageFormat

COUNTS_FILE, ZONES_FILE, SUMMARY_FILE = "counts.csv", "zones.csv", "summary.html"
MOSAIC, _TOTAL = "mosaic", "total"
AUDIT_FILES = "audit.html", "audit.csv", "audit.geojson"


class JointFiles:
    """The files for all images that one `predict` writes.

    Their `formats` are those that are asked for. If earlier images are `staying` in the folder,
    the formats that it already has are written too.
    """

    def __init__(
        self,
        record: Record,
        model: TrainedDetector,
        options: FolderOptions,
        staying: Sequence[Finished],
    ) -> None:
        self.model, self.options = model, options
        present = {name for name in record.names if staying and (record.folder / name).exists()}
        self.formats = [
            format
            for name, format in formats_of(FolderFormat).items()
            if name in options.formats or present.intersection(format.files(model.classes))
        ]
        asked = options.layer_formats.values()
        had = present if any(image.tiles for image in staying) else ()
        self.mosaic_layers = {
            file: format
            for file, format in _layer_files(MOSAIC).items()
            if (options.mosaic and format in asked) or file in had
        }
        layers = {f: kind for f, kind in _layer_files("zones").items() if f != ZONES_FILE}
        chosen = {file: format for file, format in layers.items() if format in asked}
        self.zone_layers = (chosen or dict([next(iter(layers.items()))])) if options.zones else {}

    def names(self) -> list[str]:
        """Return the names of the files."""
        names = [name for format in self.formats for name in format.files(self.model.classes)]
        names += [COUNTS_FILE, LAYER_FILE] if self.model.calibration else []
        names += [*self.mosaic_layers, *self.zone_layers, *[ZONES_FILE] * bool(self.zone_layers)]
        return [*names, SUMMARY_FILE, RANKING_FILE, *[PAGE_FILE] * self.options.pictures]

    def check_labels(self, images: Sequence[Path]) -> None:
        """Raise unless the label file, if one is given, has the ids of all these images."""
        for format in self.formats:
            if format.check_labels and (file := self.options.label_file):
                format.check_labels(file, [path.absolute() for path in images], self.model.classes)

    def write(
        self,
        record: Record,
        images: Sequence[Finished],
        notes: Sequence[str],
        changed: bool,
        failed: int,
    ) -> dict[str, Total]:
        """Write the files for these images, remove those that are outdated, and return the totals.

        The counts of earlier zones stay, unless the results have `changed`. `failed` is the number
        of further images that could not be read.
        """
        classes, names = self.model.classes, self.names() if images else []
        drawn = any(file.endswith(PICTURE_SUFFIX) for image in images for file in image.files)
        if drawn and record.is_ours(PAGE_FILE):
            names.append(PAGE_FILE)
        unfamiliar = [image for image in images if image.unfamiliar and image.georeference]
        names = [name for name in names if unfamiliar or name != LAYER_FILE]
        patterns = [format.pattern for format in formats_of(FolderFormat).values()]
        by_class = (n for n in record.names if any(fnmatchcase(n, pattern) for pattern in patterns))
        if not self.zone_layers and record.is_ours(ZONES_FILE):
            if changed:
                log.warning("The results have changed, so give --zones to count in them again.")
            else:
                names += [ZONES_FILE, *_layer_files("zones")]
        of_mosaic = _layer_files(MOSAIC) if any(image.tiles for image in images) else ()
        for name in with_companions({*_possible_files(classes), *by_class, *of_mosaic} - {*names}):
            record.remove(name)
        if not images:
            return {}

        # Images that were given by the same path, from two working folders, go by their full paths.
        repeats = Counter(image.given for image in images)
        images = [replace(i, given=i.source) if repeats[i.given] > 1 else i for i in images]
        with record.writing(RANKING_FILE) as path:
            write_csv(path, ranking({image.given: image.doubts for image in images}))
        if PAGE_FILE in names:
            with record.writing(PAGE_FILE) as path:
                notes = [ABOUT_THE_PAGE, *filter(None, [self.model.confidence.caution()]), *notes]
                write_page(path, notes, sought_in(images), _most_doubtful(images))
        stored = FinishedImages(record.folder)
        searched, labels = list(map(stored.searched, images)), sought_in(images).labels
        # A class that some images were not searched for has no total.
        labels = tuple(n for n in labels if all(n in image.sought.labels for image in images))
        census = Census(searched, self.model.confidence, labels, failed)
        if census.why_no_total:
            log.warning(census.why_no_total)
        if COUNTS_FILE in names:
            with record.writing(COUNTS_FILE) as path:
                write_csv(path, _count_rows(images, census))
        zones = self._write_zones(record, census)
        if parts := [image for image in images if image.tiles and self.mosaic_layers]:
            layer = MapLayer.cat([stored.result(part, classes).kept.layer() for part in parts])
            _write_layers(record, self.mosaic_layers, layer)
        if LAYER_FILE in names:
            on_map = [
                (i.given, Georeference(*i.georeference), i.unfamiliar)
                for i in unfamiliar
                if i.georeference
            ]
            with record.writing(LAYER_FILE) as path:
                write_layer(path, on_map)
        results = [stored.result(image, classes) for image in images] if self.formats else []
        for format in self.formats:
            with record.writing(format.files(classes)[-1]) as path:
                if note := format.write(path.parent, results):
                    log.info(note)
        self._write_summary(record, images, census, zones)
        return census.totals

    def _write_zones(self, record: Record, census: Census) -> ZoneCounts | None:
        if not (self.options.zones and census.mapped):
            return None
        counts = ZoneCounts.of(self.options.zones, census)
        with record.writing(ZONES_FILE) as path:
            write_csv(path, counts.table())
        _write_layers(record, self.zone_layers, counts.layer())
        for note in counts.notes():
            log.info(note)
        return counts

    def _write_summary(
        self, record: Record, images: Sequence[Finished], census: Census, zones: ZoneCounts | None
    ) -> None:
        stored, rules = FinishedImages(record.folder), dict.fromkeys(i.rule for i in images)
        thumbnails = {
            image.given: stored.thumbnail(image) for image in images if image.georeference
        }
        inputs = [name for image in images for name in image.tiles or [Path(image.given).name]]
        notes = [f"Detections were kept if they had {' or '.join(rules)}."]
        if calibration := self.model.calibration:
            notes += filter(None, [thinness(calibration.images), self.model.confidence.caution()])
        notes += zones.notes() if zones else ()
        with record.writing(SUMMARY_FILE) as path:
            write_summary(path, self.model, census, zones, thumbnails, inputs, notes)


def _count_rows(images: Sequence[Finished], census: Census) -> Iterator[Sequence[object]]:
    """Yield a heading, a row for each image and class, and then any totals."""
    yield ["image", "class", *Count.__annotations__, "familiar", "kept"]
    for image, searched in zip(images, census.images, strict=True):
        classes, tally = image.sought.classes, searched.tally
        kept = np.bincount(tally.label.astype(int), tally.kept, len(classes)).astype(int).tolist()
        for name, count in image.counts.items():
            yield [image.given, name, *count.values(), image.familiar, kept[classes.index(name)]]
    familiar = None if images[0].familiar is None else census.familiar
    for name, total in census.totals.items():
        yield [
            _TOTAL,
            name,
            total["expected"],
            total["low"],
            total["high"],
            familiar,
            total["kept"],
        ]


def _write_layers(record: Record, files: Mapping[str, ImageFormat], layer: MapLayer) -> None:
    for file, format in files.items():
        assert format.write_layer
        with record.writing(file) as path:
            format.write_layer(path, layer)


def _layer_files(stem: str) -> dict[str, ImageFormat]:
    """Return every map format, by the name of its file."""
    return {stem + f.suffix: f for f in formats_of(ImageFormat).values() if f.write_layer}


def with_companions(files: Iterable[str]) -> list[str]:
    """Return the names of result files, and of those that their formats write beside them."""
    companions = {f.suffix: f.companions for f in formats_of(ImageFormat).values()}
    return [
        name
        for file in files
        for name in (
            file,
            *(Path(file).stem + end for end in companions.get(Path(file).suffix, ())),
        )
    ]


def _most_doubtful(images: Sequence[Finished]) -> list[tuple[PageImage, PageTile]]:
    """Return the tiles for the review page, each with its image."""
    tiles = [(bits, image, tile) for image in images for bits, tile in image.doubts.tiles]
    tiles.sort(key=lambda entry: -entry[0])
    return [(PageImage(i.source, i.fingerprint, i.size), tile) for _, i, tile in tiles[:MOST_TILES]]


def reserved_stems(classes: Sequence[str], suffixes: Iterable[str]) -> list[str]:
    """Return the stems that, with one of the suffixes, would name a file that is for all images."""
    files = [*_possible_files(classes), *AUDIT_FILES, OUTCOMES_FILE]
    return [file.removesuffix(end) for end in suffixes for file in files if file.endswith(end)]


def _possible_files(classes: Sequence[str]) -> list[str]:
    """Return the name of every file for all images that a model with these classes can write."""
    files = (name for format in formats_of(FolderFormat).values() for name in format.files(classes))
    own = COUNTS_FILE, LAYER_FILE, RANKING_FILE, PAGE_FILE, SUMMARY_FILE
    return [*own, *_layer_files("zones"), *files]
