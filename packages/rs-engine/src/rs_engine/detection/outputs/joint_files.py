"""The files that hold all of a folder's images: the counts, the review and some result formats."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from rs_engine.detection.checking.page import PageImage, PageTile, write_page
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
from rs_engine.detection.trained import TrainedDetector
from rs_engine.messages import log
from rs_imagery import OUTCOMES_FILE, PICTURE_SUFFIX, Georeference, Record, write_csv
from rs_imagery.results import formats_of
from rs_imagery.results.interface import FolderFormat

COUNTS_FILE = "counts.csv"
AUDIT_FILES = "audit.html", "audit.csv", "audit.geojson"


class JointFiles:
    """The files for all images that one `predict` writes.

    Their `formats` are those that are asked for. If earlier images are `staying` in the folder,
    the formats that it already has are written too.
    """

    def __init__(
        self, record: Record, model: TrainedDetector, options: FolderOptions, staying: bool
    ) -> None:
        self.model, self.options = model, options
        present = {name for name in record.names if staying and (record.folder / name).exists()}
        self.formats = [
            format
            for name, format in formats_of(FolderFormat).items()
            if name in options.formats or present.intersection(format.files(model.classes))
        ]

    def names(self) -> list[str]:
        """Return the names of the files."""
        names = [name for format in self.formats for name in format.files(self.model.classes)]
        names += [COUNTS_FILE, LAYER_FILE] if self.model.calibration else []
        return [*names, RANKING_FILE, *[PAGE_FILE] * self.options.pictures]

    def check_labels(self, images: Sequence[Path]) -> None:
        """Raise unless the label file, if one is given, has the ids of all these images."""
        for format in self.formats:
            if format.check_labels and (file := self.options.label_file):
                format.check_labels(file, [path.absolute() for path in images], self.model.classes)

    def write(self, record: Record, images: Sequence[Finished], notes: Sequence[str]) -> None:
        """Write the files for these images, and remove those that are left from earlier."""
        classes, names = self.model.classes, self.names() if images else []
        drawn = any(file.endswith(PICTURE_SUFFIX) for image in images for file in image.files)
        if drawn and record.is_ours(PAGE_FILE):
            names.append(PAGE_FILE)
        unfamiliar = [image for image in images if image.unfamiliar and image.georeference]
        names = [name for name in names if unfamiliar or name != LAYER_FILE]
        patterns = [format.pattern for format in formats_of(FolderFormat).values()]
        by_class = (n for n in record.names if any(fnmatchcase(n, pattern) for pattern in patterns))
        for name in {*_possible_files(classes), *by_class} - set(names):
            record.remove(name)
        if not images:
            return

        # Images that were given by the same path, from two working folders, go by their full paths.
        repeats = Counter(image.given for image in images)
        images = [replace(i, given=i.source) if repeats[i.given] > 1 else i for i in images]
        with record.writing(RANKING_FILE) as path:
            write_csv(path, ranking({image.given: image.doubts for image in images}))
        if PAGE_FILE in names:
            with record.writing(PAGE_FILE) as path:
                notes = [ABOUT_THE_PAGE, *filter(None, [self.model.confidence.caution()]), *notes]
                write_page(path, notes, sought_in(images), _most_doubtful(images))
        if COUNTS_FILE in names:
            rows = (
                [image.given, name, *count.values(), image.familiar]
                for image in images
                for name, count in image.counts.items()
            )
            with record.writing(COUNTS_FILE) as path:
                write_csv(path, [["image", "class", *Count.__annotations__, "familiar"], *rows])
        if LAYER_FILE in names:
            on_map = [
                (i.given, Georeference(*i.georeference), i.unfamiliar)
                for i in unfamiliar
                if i.georeference
            ]
            with record.writing(LAYER_FILE) as path:
                write_layer(path, on_map)
        stored = FinishedImages(record.folder)
        results = [stored.result(image, classes) for image in images] if self.formats else []
        for format in self.formats:
            with record.writing(format.files(classes)[-1]) as path:
                if note := format.write(path.parent, results):
                    log.info(note)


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
    return [COUNTS_FILE, LAYER_FILE, RANKING_FILE, PAGE_FILE, *files]
