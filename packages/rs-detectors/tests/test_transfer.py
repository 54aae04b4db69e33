from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from rs_detectors import (
    BackboneSettings,
    BayesHeadsSettings,
    BayesSettings,
    BFPNSettings,
    DetectorSettings,
    HeadSettings,
    NeckSettings,
    RPNSettings,
    build_detector,
    shaped_like,
    transfer_weights,
)

BACKBONE = BackboneSettings("test_resnet", pretrained=False)
PLAIN = DetectorSettings(
    BACKBONE,
    NeckSettings(32, fgfm_strides=(), aamha_strides=()),
    RPNSettings(anchor_scale=3),
    HeadSettings(width=16),
)
IMAGES = torch.rand(4, 3, 128, 128, generator=torch.Generator().manual_seed(0)) * 255
BOXES = [torch.tensor([[30, 30, 20, 10, 0.3]])]


def moved(trained, recipe, classes="ab", trained_classes="ab"):
    torch.manual_seed(0)
    old = build_detector(trained, len(trained_classes)).eval()
    for parameter in old.parameters():
        parameter.data += torch.randn_like(parameter) / 20
    new = build_detector(shaped_like(recipe, trained), len(classes)).eval()
    return old, new, transfer_weights(new, classes, old.state_dict(), trained_classes, IMAGES[1:])


def test_layers_come_from_the_trained_model_and_the_rest_from_the_recipe():
    recipe = DetectorSettings(rpn=RPNSettings(samples=7), neck=NeckSettings(alpha=2, heads=2))
    trained = replace(PLAIN, neck=replace(PLAIN.neck, fgfm_strides=(8,), heads=8))
    shaped = shaped_like(recipe, trained)
    assert (shaped.backbone, shaped.head.width) == (BACKBONE, 16)
    assert (shaped.rpn.anchor_scale, shaped.rpn.samples) == (3, 7)
    assert shaped.neck == NeckSettings(32, fgfm_strides=(8,), alpha=0.8, heads=2)


@pytest.mark.parametrize("kind", [DetectorSettings, BayesHeadsSettings])
def test_a_new_fgfm_and_bayesian_heads_change_no_output_but_can_learn(kind):
    old, new, fresh = moved(PLAIN, kind(neck=NeckSettings(aamha_strides=())))
    image = torch.rand(1, 3, 64, 64) * 255
    before, after = (detector.pyramid(image).levels for detector in (old, new))
    assert fresh == ["FGFM"]
    assert_close(after, before, atol=1e-4, rtol=1e-4)
    assert_close(new.rpn(after[0]), old.rpn(before[0]), atol=1e-3, rtol=1e-4)
    assert_close(new.head(after, BOXES), old.head(before, BOXES), atol=1e-3, rtol=1e-4)
    after[0].square().sum().backward()
    assert new.neck.fgfm["4"].generator[-1].weight.grad.abs().max() > 0


@pytest.mark.parametrize(
    "trained",
    [
        replace(PLAIN, neck=NeckSettings(32)),
        BayesSettings(BACKBONE, BFPNSettings(32), head=PLAIN.head),
    ],
)
def test_a_model_like_its_start_is_an_exact_copy(trained):
    old, new, fresh = moved(trained, type(trained)())
    assert not fresh
    assert_close(new.state_dict(), old.state_dict(), atol=0, rtol=0)


def test_a_new_aamha_keeps_its_level_nearly_as_it_was():
    old, new, fresh = moved(PLAIN, DetectorSettings(neck=NeckSettings(aamha_strides=(16,))))
    before, after = (detector.pyramid(IMAGES[:1]).levels[2] for detector in (old, new))
    assert fresh == ["FGFM", "AAMHA"]
    assert (after - before).norm() < 0.15 * before.norm()


def test_classes_keep_their_weights_by_name():
    old, new, fresh = moved(PLAIN, PLAIN, ["pool", "Storage tank"], ["ship", "x", "storage-tank"])
    assert fresh == ["the class pool"]
    assert torch.equal(new.head.logits.weight[1:], old.head.logits.weight[2:])
    assert torch.equal(new.head.logits.bias[1:], old.head.logits.bias[2:])
    assert new.head.logits.bias[0] == 0


def test_upright_labels_get_new_box_layers():
    assert moved(PLAIN, replace(PLAIN, boxes="upright"))[2] == ["the box layers"]


def test_another_backbone_is_refused():
    resnet = build_detector(replace(PLAIN, backbone=replace(BACKBONE, name="resnet18")), 2)
    with pytest.raises(ValueError, match="it has no backbone"):
        transfer_weights(resnet, "ab", build_detector(PLAIN, 2).state_dict(), "ab", IMAGES)
