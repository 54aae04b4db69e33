"""Each module against the paper's equations, written out without shortcuts."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from rs_necks import AAMHA, FGFM, aamha, foreground_loss


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def scrambled(module):
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.15 if parameter.ndim > 2 else 0.7)
    return module


def conv(x, layer):
    return F.conv2d(x, layer.weight, layer.bias, padding=layer.weight.shape[-1] // 2)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_fgfm_is_equations_2_to_11(layout):
    module, f = scrambled(FGFM(64)), torch.randn(2, 64, 5, 7) * 0.2
    raw = module.calibration
    k, b, strength = 10 * raw.sharpness.tanh(), 0.4 * raw.shift.tanh(), raw.strength.sigmoid()
    spatial, norm, _, pointwise = module.generator

    s = conv(conv(f, module.head[0]).relu(), module.head[2])
    m = s.sigmoid()
    calibrated = m + strength * (torch.sigmoid(k * (m - (0.5 + b))) - m)
    t = F.group_norm(
        conv(torch.cat([f, calibrated], 1), spatial), 32, norm.weight, norm.bias
    ).relu()
    expected = f * (1 + 0.8 * conv(t, pointwise).sigmoid())
    found = module(f.contiguous(memory_format=layout))
    torch.testing.assert_close(found, (expected, s), atol=1e-4, rtol=1e-4)


def test_all_three_calibration_scalars_learn_from_the_start():
    module = FGFM(32)
    module(torch.randn(2, 32, 6, 6))[0].square().sum().backward()
    assert all(scalar.grad.abs() > 1e-6 for scalar in module.calibration.parameters())


def naive_aamha(module, x, foreground):
    images, _, height, width = x.shape
    q, k, v = (
        conv(x, layer).view(images, 4, -1, height * width).transpose(2, 3)
        for layer in (module.query, module.key, module.value)
    )
    s = q @ k.transpose(2, 3) / math.sqrt(q.shape[-1])
    c = torch.tensor([(x, y) for y in range(height) for x in range(width)], dtype=x.dtype)
    u = (c[:, None] - c[None]) / ((c[:, None] - c[None]).norm(dim=-1, keepdim=True) + 1e-6)
    s = s + module.gamma * torch.einsum("hc,pqc->hpq", module.orientation, u)
    if foreground is not None:
        m = F.interpolate(foreground, (height, width), mode="bilinear").flatten(1)
        s = s + module.beta * torch.einsum("bp,bq->bpq", m, 2 * m - 1)[:, None]
    o = (s.softmax(-1) @ v).transpose(2, 3).reshape(images, -1, height, width)
    return F.group_norm(x + conv(o, module.output), 32, module.norm.weight, module.norm.bias)


@pytest.mark.parametrize("mode", ["inference", "training", "training in chunks"])
@pytest.mark.parametrize(("gamma", "beta"), [(0, 0), (0.7, 0), (0, 0.6), (0.7, 0.6)])
@pytest.mark.parametrize("foreground_size", [None, (5, 7), (10, 14)])
def test_aamha_is_equations_12_to_23(mode, gamma, beta, foreground_size, monkeypatch):
    if mode == "training in chunks":
        monkeypatch.setattr(aamha, "_CPU_PAIRS", 2 * 2 * 7 * 35)
        monkeypatch.setattr(aamha, "_KEPT_BYTES", 0)
    module = scrambled(AAMHA(64, 32, gamma=gamma, beta=beta, dropout=0)).double()
    module.train(mode != "inference")
    x = torch.randn(2, 64, 5, 7, dtype=torch.float64, requires_grad=True)
    foreground = foreground_size and torch.rand(2, 1, *foreground_size, dtype=torch.float64)
    found, expected = module(x, foreground), naive_aamha(module, x, foreground)
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)
    inputs, weights = [x, *module.parameters()], torch.randn_like(x)
    gradients = [torch.autograd.grad(y, inputs, weights) for y in (found, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=0)


def test_attention_drops_out_only_in_training():
    module, x = AAMHA(32), torch.randn(1, 32, 4, 4)
    assert not torch.equal(module(x), module(x))
    assert torch.equal(module.eval()(x), module(x))


def test_inference_builds_no_tensor_of_all_pairs():
    sizes = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            for tensor in result if isinstance(result, tuple) else [result]:
                if isinstance(tensor, torch.Tensor):
                    sizes.append(tensor.untyped_storage().nbytes() // tensor.element_size())
            return result

    module = AAMHA(32).eval()
    with torch.no_grad(), Recorder():
        module(torch.randn(1, 32, 32, 32), torch.rand(1, 1, 32, 32))
    assert max(sizes) <= 1024**2 / 4


@pytest.mark.parametrize(("columns", "weight"), [(8, 7), (2, 20)])
def test_foreground_loss_is_equation_25(columns, weight):
    logits, truth = torch.randn(2, 1, 8, 8), torch.zeros(2, 1, 8, 8)
    truth[0, 0, :2, :columns] = 1
    boxes = [torch.tensor([[2.0 * columns, 4, 4 * columns, 8, 0]]), torch.zeros(0, 5)]
    m = logits.sigmoid()
    bce = -(weight * truth * m.log() + (1 - truth) * (1 - m).log()).mean()
    dice = 1 - 2 * (m * truth).sum() / (m.sum() + truth.sum())
    torch.testing.assert_close(foreground_loss({4: logits}, boxes), bce + 0.6 * dice)


def test_ignored_cells_are_left_out_of_equation_25():
    """The left half is ignored, but for an object of four cells inside it."""
    logits, truth = torch.randn(1, 1, 8, 8, requires_grad=True), torch.zeros(8, 8)
    boxes = [torch.tensor([[4.0, 4, 8, 8, 0], [8, 16, 16, 32, 0]])]
    truth[:2, :2] = 1
    known = (truth > 0) | (torch.arange(8) >= 4)
    m, truth = logits[0, 0].sigmoid()[known], truth[known]
    bce = -(32 / 4 * truth * m.log() + (1 - truth) * (1 - m).log()).mean()
    dice = 1 - 2 * (m * truth).sum() / (m.sum() + 4)
    loss = foreground_loss({4: logits}, boxes, ignore=[torch.tensor([False, True])])
    torch.testing.assert_close(loss, bce + 0.6 * dice)

    everything = [torch.tensor([[16.0, 16, 99, 99, 0]])]
    loss = foreground_loss({4: logits}, everything, ignore=[torch.tensor([True])])
    assert loss == 0
    assert not torch.autograd.grad(loss, logits)[0].any()


def test_levels_without_foreground_are_left_out_of_the_mean():
    boxes = [torch.tensor([[30.0, 30, 4, 4, 0]])]
    reaches, falls_short = torch.randn(1, 1, 8, 8), torch.randn(1, 1, 2, 2)
    both = foreground_loss({4: reaches, 8: falls_short}, boxes)
    assert both == foreground_loss({4: reaches}, boxes)
    assert foreground_loss({8: falls_short}, boxes) == 0
