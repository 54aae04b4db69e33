import pytest
import timm
import torch
import torch.nn.functional as F
import torchvision
from torch.testing import assert_close

from rs_backbones import CSAM, MRENETS, DHFLStem, Distiller, TimmPyramid
from rs_backbones.dhfl import DynamicStem
from rs_backbones.mrenet import MultiKernelBlock


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("name", MRENETS)
def test_a_classifier_and_a_pyramid_share_their_weights(name):
    images = torch.randn(2, 1, 45, 67)
    classifier = timm.create_model(name, num_classes=5, in_chans=1).eval()
    pyramid = timm.create_model(name, features_only=True, in_chans=1).eval()
    assert not pyramid.load_state_dict(classifier.state_dict(), strict=False).missing_keys
    maps = pyramid(images)
    assert [m.shape[2:] for m in maps] == [(12, 17), (6, 9), (3, 5), (2, 3)]
    assert [m.shape[1] for m in maps] == pyramid.feature_info.channels()
    assert pyramid.feature_info.reduction() == [4, 8, 16, 32]
    assert torch.equal(maps[-1], classifier.forward_features(images))
    assert classifier(images).shape == (2, 5)
    classifier.reset_classifier(0)
    assert classifier(images).shape == (2, classifier.num_features)


def test_the_stages_have_the_papers_depths():
    stages = list(timm.create_model("mrenet").children())[1:5]
    assert [sum(isinstance(m, MultiKernelBlock) for m in s) for s in stages] == [3, 3, 9, 3]


def test_every_weight_and_each_depth_predictor_receives_gradient():
    model = timm.create_model("mrenet_tiny", num_classes=3)
    F.cross_entropy(model(torch.randn(8, 3, 64, 64)), torch.arange(8) % 3).backward()
    assert sum(".depth.logits.weight" in name for name, _ in model.named_parameters()) == 4
    assert [name for name, p in model.named_parameters() if not p.grad.any()] == []


def test_each_image_takes_its_own_depth():
    stem = DynamicStem(1, 4, max_depth=3, stride=1).eval()
    with torch.no_grad():  # Brighter images go deeper.
        stem.depth.look.weight.fill_(1 / 400)
        stem.depth.look.bias.zero_()
        stem.depth.logits.weight.copy_(torch.tensor([[0.0], [1], [2]]))
        stem.depth.logits.bias.copy_(torch.tensor([0, -1, -10]))
    images = torch.tensor([0.0, 5, 50]).view(3, 1, 1, 1) + torch.rand(3, 1, 16, 16) / 10
    for depth, (image, output) in enumerate(zip(images, stem(images), strict=True)):
        wanted = stem.first(image)
        for layer in stem.deeper[:depth]:
            wanted = wanted + layer(F.gelu(wanted))
        assert_close(output, wanted)
    choices = stem.train().depth(torch.zeros(200, 1, 8, 8))
    assert_close(choices, F.one_hot(choices.argmax(1), 3).float())
    assert len(choices.argmax(1).unique()) > 1


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("size", [(1, 1), (7, 30), (33, 17), (64, 64)])
def test_the_stem_takes_any_size(size, stride):
    fused = DHFLStem(3, 8, 4, stride=stride)(torch.randn(1, 3, *size))
    assert fused.shape[2:] == tuple(-(-side // 4) for side in size)


def test_an_image_does_not_depend_on_its_batch():
    model = timm.create_model("mrenet_tiny", num_classes=4).eval()
    images = torch.randn(3, 3, 40, 56) * torch.tensor([0.1, 1, 9]).view(3, 1, 1, 1)
    assert_close(model(images), torch.cat([model(image) for image in images.split(1)]))


def test_csam_is_equations_12_to_14():
    csam, x = CSAM(8), torch.randn(1, 8, 3, 4)
    csam.spatial.reset_parameters()
    first, down, _, up, last = csam.channel

    def along_channels(conv, values):
        padded, (a, b, c) = F.pad(values, (1, 1)), conv.weight.flatten()
        return a * padded[:-2] + b * padded[1:-1] + c * padded[2:] + conv.bias

    ca = along_channels(last, up(F.gelu(down(along_channels(first, x[0].mean((1, 2))))))).sigmoid()
    sa = (csam.spatial.weight.flatten() * x[0].max(0).values + csam.spatial.bias).sigmoid()
    assert_close(csam(x)[0], x[0] * ca[:, None, None] * sa)


def test_local_csam_gates_each_pixel_as_the_global_one_gates_its_neighbourhood():
    local, whole, x = CSAM(8, reach=2), CSAM(8), torch.randn(1, 8, 7, 9)
    whole.load_state_dict(local.state_dict())
    assert_close(local(x)[..., 3, 4], whole(x[..., 1:6, 2:7])[..., 2, 2])
    assert_close(local(x)[..., 0, 8], whole(x[..., :3, 6:])[..., 0, 2])


def test_shufflenet_takes_torchvisions_weights(tmp_path):
    original = torchvision.models.shufflenet_v2_x2_0().eval()
    torch.save(original.state_dict(), tmp_path / "weights.pth")
    backbone = TimmPyramid("shufflenet_v2_x2_0", pretrained=str(tmp_path / "weights.pth"))
    images = torch.randn(1, 3, 64, 64) * 1e4
    maps = backbone.eval()(images)
    assert [m.shape[1:3] for m in maps] == list(zip(backbone.channels, (16, 8, 4, 2), strict=True))
    assert torch.equal(original.fc(maps[-1].mean((2, 3))), original(images))


def test_distilling_trains_the_student_and_never_the_teacher():
    student = TimmPyramid("mrenet_tiny", pretrained=False, frozen_stages=0)
    distiller = Distiller(student, TimmPyramid("test_resnet", pretrained=False))
    images = torch.rand(2, 3, 64, 64) * 255
    distiller.standardise([images])
    fixed = torch.nn.ModuleList([distiller.teacher, distiller.scalers])
    before = {name: value.clone() for name, value in fixed.state_dict().items()}
    stem = student.body.stem.fuse.weight.clone()
    optimiser, losses = torch.optim.Adam(distiller.train().parameters(), 5e-4), []
    for _ in range(20):
        optimiser.zero_grad()
        losses.append(sum(distiller(images).values()))
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < 0.7 * losses[0]
    assert not torch.equal(student.body.stem.fuse.weight, stem)
    assert_close(fixed.state_dict(), before, atol=0, rtol=0)
