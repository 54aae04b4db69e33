"""The values that command options can take."""

from enum import StrEnum, auto


class Precision(StrEnum):
    AUTO = auto()
    FLOAT32 = auto()
    BFLOAT16 = auto()
    FLOAT16 = auto()


class Format(StrEnum):
    JSON = auto()
    DOTA = auto()
    COCO = auto()
    GEOJSON = auto()
    GPKG = auto()


MAP_FORMATS = (Format.GEOJSON, Format.GPKG)


class Layout(StrEnum):
    DOTA = auto()
    YOLO = auto()
    COCO = auto()
