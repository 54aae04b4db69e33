import os
import sys
from pathlib import Path

import pytest
import torch

from bayes_rcnn.app import APP
from rs_detectors import build_detector
from rs_engine.config.overrides import parse_assignments, read_layers
from rs_engine.detection.training.request import make_request

TABLE_2 = [
    "resnet50.tv_in1k",
    "resnext50_32x4d.tv_in1k",
    "wide_resnet50_2.tv_in1k",
    "shufflenet_v2_x2_0",
    "mobilenetv3_large_100.ra_in1k",
    "resnet101.tv_in1k",
    "regnety_032.ra_in1k",
]


def settings_of(preset, *assignments):
    return make_request(APP, preset, [(parse_assignments(assignments), "")]).settings


def test_the_paper_preset_is_mrenet_under_sgd_with_step_decay():
    settings = settings_of("paper")
    train, backbone = settings.train, settings.model.backbone
    assert (train.optimiser, train.learning_rate, settings.data.window) == ("sgd", 0.01, 800)
    factors = [train.rate_factor(1000, progress) for progress in (0.66, 0.67, 0.91, 0.92)]
    assert factors == pytest.approx([1, 0.1, 0.1, 0.01])
    assert (backbone.name, backbone.pretrained, backbone.frozen_stages) == ("mrenet", False, 0)


def test_the_paper_detector_has_the_papers_size():
    detector = build_detector(settings_of("paper").model, classes=20)
    means = sum(p.numel() for name, p in detector.named_parameters() if ".rho_" not in name)
    assert means == pytest.approx(54.7e6, rel=0.05)


@pytest.mark.parametrize("name", TABLE_2)
def test_each_backbone_of_table_2_is_one_setting(name):
    model = settings_of("paper", f"model.backbone.name={name}").model
    assert model.backbone.pretrained is True
    detector = build_detector(model, 2, fetch_weights=False).eval()
    with torch.no_grad():
        levels = detector.pyramid(torch.zeros(1, 3, 64, 64)).levels
    assert [level.shape[1:] for level in levels] == [(256, n, n) for n in (16, 8, 4, 2, 1)]


def test_a_backbone_from_nothing_trains_whole_unless_the_user_says_otherwise():
    tiny = "model.backbone.name=mrenet_tiny"
    settings = settings_of("small", tiny)
    assert (settings.model.backbone.frozen_stages, settings.train.backbone_rate) == (0, 1)
    assert settings_of("small", tiny, "train.backbone_rate=0.5").train.backbone_rate == 0.5


@pytest.mark.skipif(sys.platform == "win32", reason="needs /dev/fd")
def test_a_config_that_can_be_read_only_once_is_not_lost():
    output, into = os.pipe()
    os.write(into, b"train: {batch: 7}")
    os.close(into)
    settings = make_request(APP, "small", read_layers(Path(f"/dev/fd/{output}"), {}, {})).settings
    os.close(output)
    assert settings.train.batch == 7
