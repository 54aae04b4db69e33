"""The settings of a background run. docs/background.md gives the reasons."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from rs_backbones import starts_from_nothing
from rs_engine.config.pixels import PixelSettings
from rs_engine.config.settings import Changes, Section, changed
from rs_engine.optimisation import TrainSettings, short_recipe
from rs_engine.progress import track
from rs_imagery.raster.bands.rendering import rendering_of

LARGEST_SURROUNDINGS = 8192
AUTO_CROPS = (0.25, 0.6)
_WIDEST_AUTO = 256


class ImageSettings(PixelSettings):
    size: int = Field(default=128, ge=32, le=1024)
    least_crop: Annotated[float, Field(ge=0.1, le=1)] | Literal["auto"] = "auto"
    autoaugment: bool = True


class ClassifierSettings(Section):
    name: str = "convnext_atto.d2_in1k"
    pretrained: bool | str = True


class SurroundingsSettings(Section):
    surroundings: Annotated[int, Field(ge=1, le=LARGEST_SURROUNDINGS)] | Literal["auto"] = "auto"
    lengths: float = Field(default=3, ge=0, le=16)


class BackgroundSettings(Section):
    data: ImageSettings
    train: TrainSettings
    predict: SurroundingsSettings
    model: ClassifierSettings


DEFAULTS = BackgroundSettings(
    data=ImageSettings(),
    train=short_recipe(minutes=10, batch=32, learning_rate=0.002, backbone_rate=0.1),
    predict=SurroundingsSettings(),
    model=ClassifierSettings(),
)


def fitted(settings: BackgroundSettings, side: int) -> Changes:
    """Values for what is `auto`, given the training images' usual shorter side.

    Whole scenes are too wide to be one object's surroundings, so training then sees parts too.
    """
    surroundings, crop = settings.predict.surroundings, settings.data.least_crop
    if surroundings == "auto":
        surroundings = min(side, _WIDEST_AUTO)
    if crop == "auto":
        crop = round(min(max(surroundings / side, AUTO_CROPS[0]), AUTO_CROPS[1]), 2)
    return {"predict.surroundings": surroundings, "data.least_crop": crop}


def fitted_to_pixels(settings: BackgroundSettings, images: Sequence[Path]) -> BackgroundSettings:
    """Return a new run's settings with its images' kinds of bands, and one stretch for them all."""
    reading = settings.data.training_reading(resumed=False)
    looked = [(str(path), rendering_of(path, reading)) for path in track(images, "Checking bands")]
    return changed(settings, settings.data.fitted_to(looked), "Settings fitted to the images")


def implied(settings: BackgroundSettings) -> Changes:
    """A backbone without weights has nothing to protect."""
    model = settings.model
    if starts_from_nothing(model.name, model.pretrained):
        return {"model.pretrained": False, "train.backbone_rate": 1}
    return {}
