"""The settings of a detection run. The app supplies the type of the `model` section."""

from typing import Annotated, Generic, Literal, Self, TypeVar

from pydantic import Field, model_validator

from rs_engine.config.pixels import PixelSettings
from rs_engine.config.settings import Section
from rs_engine.optimisation import TrainSettings

M = TypeVar("M")
Side = Annotated[int, Field(ge=128, le=8192, multiple_of=2)]
MOST_ENLARGEMENT = 8
"""The most that an image is enlarged to reach a model's resolution."""


class _Windows(Section):
    @model_validator(mode="after")
    def _windows_advance(self) -> Self:
        window, overlap = self.__dict__["window"], self.__dict__["overlap"]
        if "auto" not in (window, overlap) and overlap > window * 0.75:
            raise ValueError(f"an overlap of {overlap} is over three quarters of window {window}")
        return self


class DataSettings(_Windows, PixelSettings):
    labels: str | None = None
    areas: str | None = None
    class_field: str | None = None
    outlines: bool = False
    train_splits: tuple[str, ...] = ()
    val_split: str | None = None
    rename: tuple[Annotated[str, Field(pattern=r"^[^=]*[^=\s][^=]*=[^=]*[^=\s][^=]*$")], ...] = ()
    ignore: tuple[str, ...] = ()
    gsd: float | None = Field(default=None, gt=0)
    square_pixels: bool | None = None
    dota_enlargement: (
        Annotated[float, Field(ge=1, le=MOST_ENLARGEMENT)] | Literal["auto"] | None
    ) = None
    scale: Annotated[float, Field(ge=1 / 16, le=8)] | Literal["auto"] = 1.0
    detail: float = Field(default=1, ge=0.5, le=4)
    window: Side | Literal["auto"] = 1024
    overlap: int = Field(default=200, ge=0)
    sampling: Literal["grid", "objects"] = "grid"
    learn_difficult: bool = True
    flips: bool = True
    rotation: float = Field(default=0, ge=0, le=1)
    scale_jitter: float = Field(default=0, ge=0, le=3)
    light_jitter: float = Field(default=0, ge=0, le=3)

    @property
    def squares_pixels(self) -> bool:
        """Unless it is set, only for a model that cannot have learned from stretched maps."""
        return not self.gsd if self.square_pixels is None else self.square_pixels

    @property
    def new_names(self) -> dict[str, str]:
        """`rename`, by old name."""
        pairs = (pair.partition("=") for pair in self.rename)
        return {old.strip(): new.strip() for old, _, new in pairs}


class PredictSettings(_Windows):
    window: Side | Literal["auto"] = 1024
    overlap: Annotated[int, Field(ge=0)] | Literal["auto"] = 200
    merge_iou: float | None = Field(default=None, ge=0, le=1)


class DetectionSettings(Section, Generic[M]):
    data: DataSettings
    train: TrainSettings
    predict: PredictSettings
    model: M

    @property
    def boxes(self) -> str:
        """`oriented`, `upright`, or `auto` until training has seen the labels."""
        return getattr(self.model, "boxes", "oriented")
