"""The settings of a detection run. The app supplies the type of the `model` section.

What a user asks for may hold `auto`, and has the `Requested` types. Training fits each `auto` to
the data. A model has only the resolved types, in which every value is a number.
"""

from collections.abc import Container, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Generic, Literal, Self, TypeVar

from pydantic import ConfigDict, Field, model_validator

from rs_engine.config.pixels import PixelSettings
from rs_engine.config.settings import Section
from rs_engine.detection.network import ModelSettings
from rs_engine.optimisation import TrainSettings
from rs_imagery.datasets.classes import class_key
from rs_imagery.raster.bands.layout import MOST_CHANNELS, Reading

M = TypeVar("M", bound=ModelSettings)
Side = Annotated[int, Field(ge=128, le=8192, multiple_of=2)]
MOST_ENLARGEMENT = 8
"""The most that an image is enlarged to reach a model's resolution."""
Enlargement = Annotated[float, Field(ge=1, le=MOST_ENLARGEMENT)]
Scale = Annotated[float, Field(ge=1 / 16, le=8)]
Overlap = Annotated[int, Field(ge=0)]
MOST_SCALES = 4
Scales = Annotated[int, Field(ge=1, le=MOST_SCALES)]
Auto = Literal["auto"]


class _Windows(Section):
    @model_validator(mode="after")
    def _windows_advance(self) -> Self:
        window, overlap = self.__dict__["window"], self.__dict__["overlap"]
        if "auto" not in (window, overlap) and overlap > window * 0.75:
            raise ValueError(f"an overlap of {overlap} is over three quarters of window {window}")
        return self


class RequestedData(_Windows, PixelSettings):
    """Which labels to read, and how to scale, cut and augment the training images."""

    band_counts: ClassVar[Container[int]] = range(1, MOST_CHANNELS + 1)

    full_depth: bool | None = None
    band_names: tuple[str, ...] = ()
    gammas: tuple[Annotated[float, Field(ge=0.1, le=10)], ...] | None = None
    labels: str | None = None
    areas: str | None = None
    class_field: str | None = None
    outlines: bool = False
    point_size: str | None = None
    points: bool = False
    train_splits: tuple[str, ...] = ()
    val_split: str | None = None
    rename: tuple[Annotated[str, Field(pattern=r"^[^=]*[^=\s][^=]*=[^=]*[^=\s][^=]*$")], ...] = ()
    ignore: tuple[str, ...] = ()
    keep_classes: bool = True
    gsd: float | None = Field(default=None, gt=0)
    square_pixels: bool | None = None
    dota_enlargement: Enlargement | Auto | None = None
    scale: Scale | Auto = 1.0
    detail: float = Field(default=1, ge=0.5, le=4)
    window: Side | Auto = 1024
    overlap: Overlap = 200
    sampling: Literal["grid", "objects"] = "grid"
    learn_difficult: bool = True
    flips: bool = True
    rotation: float = Field(default=0, ge=0, le=1)
    scale_jitter: float = Field(default=0, ge=0, le=3)
    light_jitter: float = Field(default=0, ge=0, le=3)
    mosaic: float = Field(default=0, ge=0, le=1)

    def reading(self, chosen: Sequence[int] | None = None) -> Reading:
        """Return how the model reads an image. Any bands that are `chosen` replace the model's."""
        return self.at_depth(super().reading(chosen))

    def at_depth(self, reading: Reading) -> Reading:
        """Return the reading at full depth, if the model takes that."""
        if not self.full_depth:
            return reading
        return replace(reading, full_depth=True, names=self.band_names, gammas=self.gammas)

    @property
    def channels(self) -> int:
        """The number of bands in the network's input."""
        return max(len(self.band_names), 3)

    @property
    def squares_pixels(self) -> bool:
        """Whether images are stretched until their pixels are square on the ground.

        Unless `square_pixels` is set, that holds only for a model without a known resolution.
        """
        return not self.gsd if self.square_pixels is None else self.square_pixels

    @property
    def new_names(self) -> dict[str, str]:
        """The new name of each class in `rename`, by its old name."""
        pairs = (pair.partition("=") for pair in self.rename)
        return {old.strip(): new.strip() for old, _, new in pairs}

    def new_name(self, name: str) -> str:
        """Return what a class is called after `rename`."""
        return {class_key(old): new for old, new in self.new_names.items()}.get(
            class_key(name), name
        )


class RequestedPredict(_Windows):
    """The windows in which a large image is searched, and how their detections are merged."""

    window: Side | Auto = 1024
    overlap: Overlap | Auto = 200
    scales: Scales | Auto = 1
    merge_iou: float | None = Field(default=None, ge=0, le=1)
    tta: bool = False


class RequestedSettings(Section, Generic[M]):
    """A preset with the user's changes."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    data: RequestedData
    train: TrainSettings
    predict: RequestedPredict
    model: M

    def with_model(self, model: Any) -> Self:
        """Return the settings with another `model` section."""
        return self.model_copy(update={"model": model})

    def __reduce__(self) -> tuple[Any, ...]:
        # pickle finds a class by its name, and one with a type argument has none.
        generic = self.__pydantic_generic_metadata__
        return _unpickled, (generic["origin"], generic["args"], self.model_dump())


def _unpickled(origin: Any, arguments: tuple[Any, ...], values: dict[str, Any]) -> Any:
    return origin[arguments].model_validate(values)


class DataSettings(RequestedData):
    """`RequestedData` with every `auto` resolved."""

    dota_enlargement: Enlargement | None = None
    scale: Scale = 1.0
    window: Side = 1024


class PredictSettings(RequestedPredict):
    """`RequestedPredict` with every `auto` resolved."""

    window: Side = 1024
    overlap: Overlap = 200
    scales: Scales = 1


class DetectionSettings(RequestedSettings[M], Generic[M]):
    """The settings of a model, with every `auto` resolved."""

    data: DataSettings
    predict: PredictSettings

    def search_settings(self) -> dict[str, Any]:
        """Return the settings that decide an image's detections and may change after training."""
        sizes = {"data.gsd": self.data.gsd, "data.scale": self.data.scale}
        windows = {f"predict.{name}": value for name, value in self.predict}
        return {**sizes, **windows, **self.model.search_settings()}
