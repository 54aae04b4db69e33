"""The result files that hold all of a folder's images: counts, Task1, COCO and the review."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rs_engine.choices import Format
from rs_engine.detection.confidence.estimates import Count
from rs_engine.detection.outputs.finished import Finished, FinishedImages
from rs_engine.detection.outputs.review import PAGE_FILE, RANKING_FILE, write_page, write_ranking
from rs_engine.messages import log
from rs_imagery import (
    COCO_RESULTS,
    PICTURE_SUFFIX,
    CocoImage,
    Record,
    coco_text,
    result_fields,
    write_csv,
    write_task1,
)
from rs_imagery.files.names import COCO_RESULT_LIST
from rs_imagery.results.coco import CocoIds, coco_results_text
from rs_imagery.results.dota import task1_names

COUNTS_FILE = "counts.csv"


@dataclass(frozen=True)
class JointFiles:
    """How to write them. `coco_labels` is the label file whose ids the list of results uses."""

    classes: Sequence[str]
    column_classes: Mapping[str, Sequence[str]]
    counted: bool
    with_page: bool
    notes: Sequence[str] = ()
    coco_labels: Path | None = None

    def names(self, formats: Collection[Format]) -> list[str]:
        """Return the names of the files that are written for these formats."""
        names = [RANKING_FILE, *[PAGE_FILE] * self.with_page, *[COUNTS_FILE] * self.counted]
        names += task1_names(self.classes) if Format.DOTA in formats else []
        return names + [COCO_RESULTS, COCO_RESULT_LIST] * (Format.COCO in formats)

    def write(self, record: Record, images: Sequence[Finished], stored: FinishedImages) -> None:
        """Write each format that any image asked for, and remove the files that are left over."""
        formats = {kind for image in images for kind in image.formats}
        written = self.names(formats) if images else []
        drawn = any(file.endswith(PICTURE_SUFFIX) for image in images for file in image.files)
        if drawn and record.is_ours(PAGE_FILE):
            written.append(PAGE_FILE)
        task1 = (name for name in record.names if name.startswith("Task1_") and name[-4:] == ".txt")
        for name in {COUNTS_FILE, PAGE_FILE, *self.names(list(Format)), *task1} - set(written):
            record.remove(name)
        if not images:
            return

        repeats = Counter(image.given for image in images)  # as from two working folders
        images = [replace(i, given=i.source) if repeats[i.given] > 1 else i for i in images]
        doubts = {image.given: image.doubts for image in images}
        with record.writing(RANKING_FILE) as path:
            write_ranking(path, doubts)
        if PAGE_FILE in written:
            with record.writing(PAGE_FILE) as path:
                write_page(path, doubts, self.notes)
        if self.counted:
            rows = (
                [image.given, name, *count.values()]
                for image in images
                for name, count in image.counts.items()
            )
            with record.writing(COUNTS_FILE) as path:
                write_csv(path, [["image", "class", *Count.__annotations__], *rows])
        if Format.DOTA in formats:
            scored = {image.name: stored.detections(image, "scored") for image in images}
            with record.writing(task1_names(self.classes)[-1]) as path:
                write_task1(path.parent, scored, self.classes)
        if Format.COCO in formats:
            kept = (self._kept(image, stored) for image in images)
            record.write_text(COCO_RESULTS, coco_text(kept, self.classes))
            listed = [self._scored(image, stored) for image in images]
            record.write_text(COCO_RESULT_LIST, coco_results_text(listed, self._ids(images)))

    def _kept(self, image: Finished, stored: FinishedImages) -> CocoImage:
        found, path = stored.detections(image, "kept"), Path(image.given)
        fields = result_fields(found, self.classes, image.column_classes)
        del fields["class"]
        file_name = path.name if image.name == path.stem else path.as_posix()
        return CocoImage(file_name, image.size, found.corners, found.labels, fields)

    def _scored(self, image: Finished, stored: FinishedImages) -> CocoImage:
        found = stored.detections(image, "scored")
        scores = {"score": found.scores.tolist()}
        return CocoImage(image.name, image.size, found.corners, found.labels, scores)

    def _ids(self, images: Sequence[Finished]) -> CocoIds:
        paths = [Path(image.source) for image in images]
        chosen = {Path(image.coco_labels) for image in images if image.coco_labels}
        if ids := CocoIds.near(paths, self.classes, chosen):
            log.info(f"{COCO_RESULT_LIST} uses the ids of {ids.file}.")
            return ids
        log.info(
            f"No COCO label file was found that lists all the folder's images, so "
            f" {COCO_RESULT_LIST} uses the ids of "
            f"{COCO_RESULTS}. To score it against labels, name their file with --coco-labels."
        )
        return CocoIds.counted(len(images), len(self.classes))
