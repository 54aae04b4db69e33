import pytest
import timm
import torch

from rs_backbones import TimmPyramid, WeightsUnavailableError


@pytest.mark.parametrize(
    "name",
    [
        "resnet10t",
        "convnext_atto",
        "mobilenetv3_small_050",
        "regnetx_002",
        "swin_tiny_patch4_window7_224",
    ],
)
def test_every_family_gives_its_strides_and_freezes_its_start(name):
    backbone = TimmPyramid(name, pretrained=False)
    maps = backbone(torch.randn(1, 3, 96, 160))
    shapes = [
        (1, c, 96 // s, 160 // s) for c, s in zip(backbone.channels, (4, 8, 16, 32), strict=True)
    ]
    assert [m.shape for m in maps] == shapes
    assert [m.requires_grad for m in maps] == [False, True, True, True]


@pytest.mark.parametrize(
    ("stages", "frozen"),
    [(0, set()), (1, {"conv1", "bn1", "layer1"}), (2, {"conv1", "bn1", "layer1", "layer2"})],
)
@pytest.mark.parametrize("strides", [(4, 8, 16, 32), (8, 16, 32)])
def test_frozen_stages_count_as_in_mmdetection(stages, frozen, strides):
    backbone = TimmPyramid("resnet18", strides, pretrained=False, frozen_stages=stages)
    for name, parameter in backbone.body.named_parameters():
        assert parameter.requires_grad == (name.split(".")[0] not in frozen), name


@pytest.mark.parametrize("frozen", [True, False])
def test_batch_norm_statistics(frozen):
    backbone = TimmPyramid("resnet18", pretrained=False, frozen_statistics=frozen).train()
    backbone(torch.randn(2, 3, 64, 64))
    assert not backbone.body.layer1[0].bn1.running_mean.any()
    assert backbone.body.layer2[0].bn1.running_mean.any() != frozen
    assert backbone.body.layer2[0].bn1.weight.requires_grad


def test_weights_from_a_file(tmp_path):
    classifier = timm.create_model("resnet10t")
    torch.save(classifier.state_dict(), tmp_path / "weights.pth")
    backbone = TimmPyramid("resnet10t", pretrained=str(tmp_path / "weights.pth"))
    assert torch.equal(backbone.body.layer4[0].conv1.weight, classifier.layer4[0].conv1.weight)
    with pytest.raises(WeightsUnavailableError, match="resnet10t"):
        TimmPyramid("resnet10t", pretrained=str(tmp_path / "missing.pth"))
    with pytest.raises(WeightsUnavailableError, match="does not hold"):
        TimmPyramid("mrenet_tiny", pretrained=str(tmp_path / "weights.pth"))


@pytest.mark.parametrize("name", ["resnet19", "local-dir:resnet18", "resnet18.no_such_tag"])
def test_unknown_names_are_refused(name):
    with pytest.raises(ValueError, match="timm"):
        TimmPyramid(name, pretrained=False)


def test_a_plain_vit_is_resampled_and_left_to_train():
    backbone = TimmPyramid("test_vit", pretrained=False)
    maps = backbone(torch.randn(1, 3, 64, 96))
    assert [m.shape[2:] for m in maps] == [(16, 24), (8, 12), (4, 6), (2, 3)]
    assert all(parameter.requires_grad for parameter in backbone.parameters())
