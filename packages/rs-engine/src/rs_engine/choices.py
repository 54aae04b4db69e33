"""The values that command options can take."""

from enum import StrEnum, auto

from rs_imagery.results import FORMATS, OTHER_NAMES


class Precision(StrEnum):
    """The number type in which a network computes."""

    AUTO = auto()
    FLOAT32 = auto()
    BFLOAT16 = auto()
    FLOAT16 = auto()


Format = StrEnum("Format", [name.upper() for name in (*FORMATS, *OTHER_NAMES)])  # type: ignore[misc]
"""A result format that `--format` takes. `rs_imagery.results.FORMATS` lists them."""


class Runtime(StrEnum):
    """What runs a trained network."""

    TORCH = "torch"
    OPENVINO = "openvino"
