"""The settings of a background run. docs/background/surroundings.md gives the reasons."""

from typing import Annotated, Literal

from pydantic import Field

from rs_backbones import starts_from_scratch
from rs_engine.config.pixels import PixelSettings
from rs_engine.config.settings import Changes, Section, changed
from rs_engine.optimisation import TrainSettings, short_recipe

LARGEST_SURROUNDINGS = 8192
AUTO_CROP = 0.2
_WIDEST_AUTO = 256


Crop = Annotated[float, Field(ge=0.1, le=1)]
Side = Annotated[int, Field(ge=1, le=LARGEST_SURROUNDINGS)]


class RequestedImages(PixelSettings):
    """The size at which the classifier sees images, and how they are cropped and augmented."""

    size: int = Field(default=128, ge=32, le=1024)
    least_crop: Crop | Literal["auto"] = "auto"
    autoaugment: bool = True


class RequestedSurroundings(Section):
    """The square around an object: at least `surroundings` pixels, and `lengths` of the object.

    The answer for a square is `unsure` if no class scores at least `sure_from`.
    """

    surroundings: Side | Literal["auto"] = "auto"
    lengths: float = Field(default=3, ge=0, le=16)
    sure_from: float = Field(default=0, ge=0, le=1)


class ClassifierSettings(Section):
    """The timm model, and its pretrained weights."""

    name: str = "convnext_atto.d2_in1k"
    pretrained: bool | str = True


class RequestedBackground(Section):
    """The defaults with the user's changes. Training resolves each `auto`."""

    data: RequestedImages
    train: TrainSettings
    predict: RequestedSurroundings
    model: ClassifierSettings


class ImageSettings(RequestedImages):
    """`RequestedImages` with `auto` resolved."""

    least_crop: Crop


class SurroundingsSettings(RequestedSurroundings):
    """`RequestedSurroundings` with `auto` resolved."""

    surroundings: Side


class BackgroundSettings(RequestedBackground):
    """The settings of a background model, with every `auto` resolved."""

    data: ImageSettings
    predict: SurroundingsSettings


DEFAULTS = RequestedBackground(
    data=RequestedImages(),
    train=short_recipe(minutes=3, batch=32, learning_rate=0.002, backbone_rate=0.1),
    predict=RequestedSurroundings(sure_from=0.7),
    model=ClassifierSettings(),
)


def resolved(settings: RequestedBackground, side: int) -> BackgroundSettings:
    """Return a model's settings, given the usual shorter side of the training images.

    Objects are often detected in finer imagery than such scenes, so training sees small parts too.
    """
    surroundings, crop = settings.predict.surroundings, settings.data.least_crop
    if surroundings == "auto":
        surroundings = min(side, _WIDEST_AUTO)
    if crop == "auto":
        crop = AUTO_CROP
    fitted = changed(settings, {"predict.surroundings": surroundings, "data.least_crop": crop})
    return BackgroundSettings.model_validate(fitted.model_dump())


def implied(settings: RequestedBackground) -> Changes:
    """Return the defaults that follow: a network without weights learns at the full rate."""
    if starts_from_scratch(settings.model.name, settings.model.pretrained):
        return {"model.pretrained": False, "train.backbone_rate": 1}
    return {}
