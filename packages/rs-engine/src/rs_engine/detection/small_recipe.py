"""How both apps' `small` presets cut and train. docs/fgaa-fpn.md gives the reasons."""

from rs_engine.detection.settings import DataSettings, PredictSettings
from rs_engine.optimisation import TrainSettings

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
SMALL_TRAIN = TrainSettings(
    minutes=20,
    batch=4,
    optimiser="muon",
    learning_rate=0.0025,
    backbone_rate=0.25,
    weight_decay=0.05,
    clip_norm=10,
    warmup_steps=60,
    warmup_from=0.02,
)
SMALL_PREDICT = PredictSettings(window="auto", overlap="auto")
