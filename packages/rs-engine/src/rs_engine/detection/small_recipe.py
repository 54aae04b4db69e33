"""How both apps' `small` presets cut and train. docs/fgaa-fpn.md gives the reasons."""

from rs_engine.detection.settings import DataSettings, PredictSettings
from rs_engine.optimisation import short_recipe

SMALL_DATA = DataSettings(
    scale="auto",
    window="auto",
    overlap=0,
    sampling="objects",
    learn_difficult=False,
    rotation=0.75,
    scale_jitter=0.25,
    light_jitter=0.2,
)
SMALL_TRAIN = short_recipe(minutes=20, batch=4, learning_rate=0.0025, backbone_rate=0.25)
SMALL_PREDICT = PredictSettings(window="auto", overlap="auto")
