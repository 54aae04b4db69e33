"""The files that one `predict` writes."""

from collections import ChainMap
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from rs_boxes import Detections, to_corners
from rs_engine import ranks
from rs_engine.choices import MAP_FORMATS, Format
from rs_engine.detection.model import DetectionModel
from rs_engine.detection.trust import Count
from rs_imagery import (
    COCO_RESULTS,
    PICTURE_SUFFIX,
    CocoImage,
    Raster,
    coco_text,
    distinct_stems,
    draw_boxes,
    refuse_edited,
    refuse_foreign_json,
    remove_unedited,
    result_fields,
    whole,
    whole_and_signed,
    write_csv,
    write_json,
    write_layer,
    write_task1,
)

COUNTS_FILE = "counts.csv"
_PICTURE_SIDE = 4096

Counts = Mapping[str, Count]


class ResultFiles:
    """Refuses at once, before any work, to replace a file that is someone else's."""

    def __init__(
        self, out: Path, formats: Mapping[Path, Collection[Format]], model: DetectionModel
    ) -> None:
        self.out, self.formats, self.model = out, formats, model
        self.stems = distinct_stems(list(formats))
        self._scored: dict[Path, Detections] = {}
        self._coco: dict[Path, CocoImage] = {}
        self._counts: dict[Path, Counts] = {}
        for image, own in formats.items():
            if Format.JSON in own:
                refuse_foreign_json(self._path(image, ".json"))
            for layer in self._layers(image):
                refuse_edited(layer)
        if any(Format.COCO in own for own in formats.values()):
            refuse_edited(out / COCO_RESULTS)
        if model.calibration:
            refuse_edited(out / COUNTS_FILE)
        ranks.gather(None)  # No rank writes until all have looked.
        out.mkdir(parents=True, exist_ok=True)

    def write(
        self, image: Path, raster: Raster, kept: Detections, scored: Detections, counts: Counts
    ) -> None:
        """`scored` is for the Task1 files, and `kept` for all others."""
        formats, names = self.formats[image], (self.model.classes, self.model.column_classes)
        fields = result_fields(kept, *names)
        if Format.JSON in formats:
            write_json(self._path(image, ".json"), image.name, raster, kept, *names, counts)
        if raster.place:
            for layer in self._layers(image):
                write_layer(layer, kept.boxes, raster.place, fields)
        if Format.COCO in formats:
            del fields["class"]
            name = image.name if self.stems[image] == image.stem else image.as_posix()
            size, corners = (raster.width, raster.height), to_corners(kept.boxes)
            self._coco[image] = CocoImage(name, size, corners, kept.labels, fields)
        self._counts[image] = counts
        if Format.DOTA in formats:
            self._scored[image] = scored

    def draw(self, image: Path, raster: Raster, kept: Detections) -> None:
        picture, scale = raster.overview(_PICTURE_SIDE)
        kept = kept.moved(0, 0, scale)
        with whole(self._path(image, PICTURE_SUFFIX)) as partial:
            draw_boxes(
                picture,
                to_corners(kept.boxes),
                kept.labels,
                self.model.classes,
                kept.scores,
                columns=kept.columns,
                column_classes=self.model.column_classes,
            ).save(partial, quality=90)

    def finish(self) -> list[Counts]:
        """Writes the files that hold all images, from every rank's share. Returns the counts."""
        self._counts, self._coco = self._joined(self._counts), self._joined(self._coco)
        self._scored = self._joined(self._scored)
        ranks.on_first(self._write_joint_files)
        return list(self._counts.values())

    def _joined(self, own: dict[Path, Any]) -> dict[Path, Any]:
        every = ChainMap(*ranks.gather(own))
        return {image: every[image] for image in self.formats if image in every}

    def _write_joint_files(self) -> None:
        if rows := [
            [str(image), name, *count.values()]
            for image, counts in self._counts.items()
            for name, count in counts.items()
        ]:
            write_csv(self.out / COUNTS_FILE, [["image", "class", *Count.__annotations__], *rows])
        elif self._counts:
            remove_unedited(self.out / COUNTS_FILE)
        if self._scored:
            scored = {self.stems[image]: own for image, own in self._scored.items()}
            write_task1(self.out, scored, self.model.classes)
        if self._coco:
            with whole_and_signed(self.out / COCO_RESULTS) as partial:
                text = coco_text(list(self._coco.values()), self.model.classes)
                partial.write_text(text, encoding="utf-8")

    def _layers(self, image: Path) -> list[Path]:
        return [self._path(image, f".{one}") for one in MAP_FORMATS if one in self.formats[image]]

    def _path(self, image: Path, suffix: str) -> Path:
        return self.out / f"{self.stems[image]}{suffix}"
