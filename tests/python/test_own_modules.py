"""A researcher's own neck or backbone: trained, saved and loaded, with no code in the file."""

import csv
import json

import pytest
import torch
from safetensors import safe_open
from torch import nn

import bayes_rcnn
import fgaa as package
from rs_necks import FPN


class PlainNeck(nn.Module):
    """It has no base class, drops the finest map, and uses one layer in several places."""

    def __init__(self, channels, strides):
        super().__init__()
        self.given, self.unused = (channels, strides), nn.Conv3d(1, 1, 1)
        self.convs = nn.ModuleList(nn.Conv2d(width, 64, 1) for width in channels[1:])
        self.shared = nn.ModuleList([nn.Conv2d(64, 64, 1)] * len(self.convs))

    def forward(self, maps):
        layers = zip(self.convs, self.shared, maps[1:], strict=True)
        assert all(level.view(len(level), -1).ndim == 2 for level in maps)  # Not channels-last.
        return [shared(conv(level)) for conv, shared, level in layers]


class PenalisedFPN(FPN):
    def __init__(self, *arguments, **named):
        super().__init__(*arguments, channels=32, **named)

    def losses(self, pyramid, boxes, ignore):
        return {"mine": pyramid.levels[0].float().square().mean()[None]}


class Backbone(nn.Module):
    mean, std = (0.5, 0.5, 0.5), (0.25, 0.25, 0.25)

    def __init__(self):
        super().__init__()
        self.fine, self.coarse = nn.Conv2d(3, 8, 8, 8), nn.Conv2d(8, 16, 2, 2)

    def forward(self, images):
        return [fine := self.fine(images), self.coarse(fine)]


@pytest.fixture(scope="module")
def few(write_scenes):
    return write_scenes("few", train=2, val=1)


@pytest.fixture
def train(few, tiny_settings, tmp_path):
    def train(app=package, settings=tiny_settings, **options):
        return app.train(few, **{"steps": 2, "out": tmp_path / "run"} | options, settings=settings)

    return train


def test_a_neck_is_trained_stored_and_loaded_again(train, fgaa, few, tmp_path):
    run = train(neck=PlainNeck)
    model = package.load(run.folder, neck=PlainNeck)
    neck = model.network.neck
    assert neck.given == (model.network.backbone.channels, (4, 8, 16, 32))
    torch.manual_seed(0)
    assert not torch.equal(neck.convs[0].weight, PlainNeck(*neck.given).convs[0].weight)
    assert model.evaluate(few).classes == run.metrics.classes

    with safe_open(model.file, "pt") as file:
        assert torch.equal(file.get_tensor("neck.convs.0.weight"), neck.convs[0].weight)
        stored = json.loads(file.metadata()["settings"])["model"]["neck"]
    assert stored == {"kind": "custom", "name": "PlainNeck"}
    assert "neck=PlainNeck" in fgaa("eval", run.folder, few, status=2).err
    with pytest.raises(package.UsageError, match="modules that it was trained with"):
        package.load(run.folder, neck=FPN)
    with pytest.raises(package.UsageError, match="used PlainNeck"):
        train(neck=FPN, resume=True)
    for again in ({"resume": True}, {"init": run.folder, "out": tmp_path / "more"}):
        with pytest.raises(package.UsageError, match="neck=PlainNeck"):
            train(**again)


def test_a_subclass_of_fpn_adds_its_loss_under_bayesian_heads(train):
    run = train(bayes_rcnn, neck=PenalisedFPN)
    with (run.folder / "metrics.csv").open() as table:
        assert all(float(row["loss/mine"]) > 0 for row in csv.DictReader(table))
    model = bayes_rcnn.load(run.folder, draws=2, neck=PenalisedFPN)
    assert model.network.neck.strides == (4, 8, 16, 32, 64)
    assert "epistemic" in model.predict(torch.rand(3, 64, 64), threshold=0).columns


def test_a_backbone_brings_its_own_strides_and_normalisation(train):
    run = train(settings={"data.window": 128, "data.scale": 0.5}, backbone=Backbone)
    network = package.load(run.folder, backbone=Backbone).network
    assert (network.neck.strides, network.mean.unique().tolist()) == ((8, 16, 32), [127.5])


def test_a_new_neck_goes_into_a_trained_model(train, run):
    frozen = {"train.learning_rate": 1e-12, "data.window": 128, "data.scale": 0.6}
    new, old = train(settings=frozen, init=run, neck=PlainNeck).model, package.load(run)
    torch.testing.assert_close(new.network.head.first.weight, old.network.head.first.weight)
    with pytest.raises(package.UsageError, match="32 channels, and its heads need 64"):
        train(settings=frozen, init=run, neck=PenalisedFPN, overwrite=True)
    with pytest.raises(package.UsageError, match="not trained with a custom neck"):
        package.load(run, neck=PlainNeck)


class Returning(nn.Module):
    def __init__(self, change=lambda maps: [level[:, :8] for level in maps], **attributes):
        super().__init__()
        vars(self).update(attributes, forward=change)


@pytest.mark.parametrize(
    ("neck", "message"),
    [
        (nn.Identity(), "takes a class or a function"),
        (lambda *_: nn.Identity(), "same channels"),
        (lambda *_: Returning(lambda maps: maps[0]), "list of maps"),
        (lambda *_: Returning(lambda maps: [m[:, :8] for m in maps[::-1]]), "finest map first"),
        (lambda: Returning(), "channels and strides"),
        (lambda *_: Returning(layers=[[nn.Linear(1, 1)]]), "nn.ModuleList"),
        (lambda *_: Returning(losses=lambda *_: torch.zeros(())), "dict of tensors"),
    ],
)
def test_a_neck_that_breaks_a_rule_is_told_which(train, neck, message):
    with pytest.raises(package.UsageError, match=message):
        train(neck=neck)
