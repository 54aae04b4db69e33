import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn
from torch.testing import assert_close

from rs_bayes import bayes_layers, sampling
from rs_superres import LESRCNN, SCALES


def awake(*arguments, **options):
    """Return a network in which every layer affects the output."""
    torch.manual_seed(0)
    network = LESRCNN(*arguments, **options).double().eval()
    for module in network.modules():
        if isinstance(module, nn.Conv2d) or module in bayes_layers(network):
            nn.init.kaiming_normal_(module.weight, nonlinearity="linear")
    return network


def test_the_plain_network_has_the_originals_weights():
    plain = LESRCNN(2, bayesian=False, csam=False)
    assert sum(p.numel() for p in plain.parameters()) == 626_304
    assert (
        sum(p.numel() for y in bayes_layers(LESRCNN(2)) for p in y.mu if p is not None) == 626_304
    )


@pytest.mark.parametrize("scale", SCALES)
def test_the_output_is_equations_22_to_24(scale):
    network, images = awake(scale, channels=8), torch.rand(2, 3, 9, 7).double()
    layers = iter(bayes_layers(network))

    def conv(x):
        weight = next(layers).weight
        return F.conv2d(x, weight, padding=weight.shape[-1] // 2)

    o1 = total = conv(images - 128 / 255)
    for _ in range(8):
        total = total + conv(conv(total.relu()).relu())
    o1, o17 = o1.relu(), network.ieeb.attention(total.relu())
    shared = next(layers)

    def sub_pixel(x):
        return F.pixel_shuffle(F.conv2d(x, shared.weight, shared.bias / 2, padding=1), scale)

    x = sub_pixel(o1) + sub_pixel(o17)
    for _ in range(5):
        x = conv(x.relu())
    assert next(layers, None) is None
    assert_close(network(images), x + LESRCNN(scale, 8).double().eval()(images))


@pytest.mark.parametrize("scale", SCALES)
def test_an_untrained_network_is_pillows_bicubic(scale):
    plane = np.random.default_rng(0).random((11, 14), np.float32)
    wanted = Image.fromarray(plane).resize((14 * scale, 11 * scale), Image.Resampling.BICUBIC)
    enlarged = LESRCNN(scale, 8).eval()(torch.from_numpy(plane).expand(1, 3, -1, -1))
    assert_close(enlarged[0, 1], torch.tensor(np.asarray(wanted)))


@pytest.mark.parametrize("csam", [True, False])
@pytest.mark.parametrize("scale", SCALES)
def test_reach_is_how_far_an_input_is_felt(scale, csam):
    network = awake(scale, channels=16, csam=csam)
    images = torch.rand(1, 3, 41, 41).double().requires_grad_()
    network(images)[..., 20 * scale : 21 * scale, 20 * scale : 21 * scale].sum().backward()
    assert (images.grad[0].abs().sum(0).nonzero() - 20).abs().max() == network.reach


def test_the_spread_is_the_standard_deviation_over_draws():
    network, images = awake(2, channels=8), torch.rand(1, 3, 8, 8).double()
    draws = []
    for seed in range(300):
        with torch.no_grad(), sampling(network, seed + 1):
            draws.append(network(images))
    spread = network.spread(images, 300)
    assert (spread / torch.stack(draws).std(0)).median() == pytest.approx(1, abs=0.05)
    assert torch.equal(network.spread(images, 3), network.spread(images, 3))


def test_what_cannot_be_done_is_refused():
    with pytest.raises(ValueError, match="2, 3 or 4"):
        LESRCNN(5)
    with pytest.raises(ValueError, match="Bayesian"):
        LESRCNN(channels=4, bayesian=False).spread(torch.zeros(1, 3, 4, 4))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_with_channels_last_gives_the_cpus_gradients():
    images, gradients = torch.rand(2, 3, 20, 24).double(), []
    for target in ({"device": "cpu"}, {"device": "cuda", "memory_format": torch.channels_last}):
        network = awake(2, channels=16, bayesian=False).to(**target)
        network(images.to(**target)).square().sum().backward()
        gradients.append([parameter.grad.cpu() for parameter in network.parameters()])
    assert_close(*gradients)


def test_the_spread_takes_in_the_predicted_noise_as_a_laplace_deviation():
    torch.manual_seed(0)
    network, images = LESRCNN(channels=8, noise=True).eval(), torch.rand(1, 3, 12, 10)
    enlarged, noise = network.with_noise(images)
    assert torch.equal(enlarged, network(images))
    deviation = torch.distributions.Laplace(0, noise).stddev.expand(1, 3, 24, 20)
    torch.testing.assert_close(network.spread(images), deviation, rtol=0.1, atol=0)


def test_the_noise_trains_only_its_own_branch():
    network = LESRCNN(channels=8, noise=True)
    network.with_noise(torch.rand(1, 3, 8, 8))[1].sum().backward()
    trained = {name.split(".")[0] for name, p in network.named_parameters() if p.grad is not None}
    assert trained == {"noise"}


def test_each_image_of_a_batch_can_take_its_own_mode():
    torch.manual_seed(0)
    network, images = LESRCNN(channels=8, restores=True).eval(), torch.rand(2, 3, 8, 8)
    for parameter in (network.ieeb.restoring, network.irb[-1].weight):
        torch.nn.init.normal_(parameter)
    plain, restored = network(images), network(images, True)
    assert not torch.allclose(plain, restored, atol=1e-3)
    mixed = network(images, torch.tensor([1.0, 0]))
    torch.testing.assert_close(mixed, torch.stack([restored[0], plain[1]]))
