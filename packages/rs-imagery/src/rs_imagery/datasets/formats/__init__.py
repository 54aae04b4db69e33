"""The label formats. Each module defines one `LabelFormat`, and `FORMATS` lists them all."""

from rs_imagery.datasets.formats import (
    checked,
    coco,
    cvat,
    deepforest,
    dota,
    label_studio,
    labelme,
    layers,
    voc,
    yolo,
)

FORMATS = [
    dota.FORMAT,
    coco.FORMAT,
    yolo.FORMAT,
    voc.FORMAT,
    cvat.FORMAT,
    labelme.FORMAT,
    label_studio.FORMAT,
    deepforest.FORMAT,
    layers.FORMAT,
    checked.FORMAT,
]
"""The formats in order of preference, for a folder that has the same labels in several."""
