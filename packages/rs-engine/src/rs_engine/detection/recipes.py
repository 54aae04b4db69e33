"""How the presets `small` and `large` of both apps cut their windows and train.

docs/background/fgaa-fpn.md gives the reasons.
"""

from rs_engine.detection.settings import RequestedData, RequestedPredict
from rs_engine.optimisation import short_recipe

SMALL_DATA = RequestedData(
    dota_enlargement="auto",
    square_pixels=True,
    scale="auto",
    window="auto",
    overlap=0,
    sampling="objects",
    learn_difficult=False,
    rotation=0.75,
    scale_jitter=0.25,
    light_jitter=0.2,
    mosaic=0.75,
)
SMALL_TRAIN = short_recipe(
    minutes=20, batch=4, largest_batch=256, learning_rate=0.0025, backbone_rate=0.5
)
AUTO_PREDICT = RequestedPredict(window="auto", overlap="auto", scales="auto")

LARGE_DATA = SMALL_DATA.model_copy(update={"detail": 1.5})
LARGE_TRAIN = short_recipe(
    minutes=60, batch=8, largest_batch=128, learning_rate=0.001, backbone_rate=0.1
)
