import pytest
import torch

from fgaa.app import APP, PAPER
from rs_engine.detection.training.request import make_request
from rs_engine.optimisation import make_optimiser


def test_the_paper_preset_follows_section_4_1_1():
    train = PAPER.train
    optimiser = make_optimiser(torch.nn.Linear(1, 1), train)
    (group,) = optimiser.param_groups
    assert isinstance(optimiser, torch.optim.SGD)
    assert PAPER.data.flips
    assert PAPER.data.scale_jitter > PAPER.data.rotation == 0
    assert (group["momentum"], group["weight_decay"], group["lr"]) == (0.9, 1e-4, 0.0025)
    assert (train.batch, PAPER.data.window, PAPER.model.backbone.name) == (
        1,
        1024,
        "resnet50.tv_in1k",
    )

    def factor(step):
        return train.rate_factor(step, train.progress(step, 0, epoch_steps=1000))

    steps = [0, 250, 500, 7999, 8000, 10999, 11000]
    assert [factor(step) for step in steps] == pytest.approx([1 / 3, 2 / 3, 1, 1, 0.1, 0.1, 0.01])
    assert train.progress(12_000, 0, epoch_steps=1000) == 1


def test_a_backbone_without_weights_learns_in_every_stage():
    settings = make_request(APP, "small", [({"model.backbone.pretrained": False}, "")]).settings
    assert (settings.model.backbone.frozen_stages, settings.train.backbone_rate) == (0, 1)
