"""The values that command options can take."""

from enum import StrEnum, auto


class Precision(StrEnum):
    """The number type in which a network computes."""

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
