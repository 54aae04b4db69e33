"""Giving a network that was made for RGB more bands, without changing what it computes."""

from copy import deepcopy

import torch
from torch import Tensor, nn


class WithMoreBands(nn.Module):
    """A convolution of the first three bands, plus one of the others, which always trains.

    Each further band starts with the colours' mean kernel, behind a gain that starts at zero. A
    useless band then stays shut out. Kernels that started at zero would drift, and add its noise.
    """

    def __init__(self, of_colours: nn.Conv2d, bands: int) -> None:
        super().__init__()
        self.of_colours, self.of_others = of_colours, deepcopy(of_colours)
        kernels = of_colours.weight.detach().mean(1, keepdim=True).repeat(1, bands - 3, 1, 1)
        self.of_others.weight = nn.Parameter(kernels)
        self.of_others.in_channels, self.of_others.bias = bands - 3, None
        self.of_others_gain = nn.Parameter(torch.zeros(bands - 3))

    def forward(self, images: Tensor) -> Tensor:
        """Return the map for images (B, bands, H, W)."""
        others = images[:, 3:] * self.of_others_gain[:, None, None]
        return self.of_colours(images[:, :3]) + self.of_others(others)


def add_bands(network: nn.Module, bands: int) -> None:
    """Make a network take images of `bands` bands, by widening its convolutions of the image.

    Raises `ValueError` if it reads the image in any other way.
    """
    if bands == 3:
        return
    for parent in list(network.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, nn.Conv2d) and (layer.in_channels, layer.groups) == (3, 1):
                setattr(parent, name, WithMoreBands(layer, bands))
    was_training = network.training
    try:
        with torch.no_grad():
            network.eval()(torch.zeros(1, bands, 128, 128))
    except (AssertionError, AttributeError, RuntimeError) as error:
        raise ValueError(
            f"This backbone cannot take {bands} bands, since it does not start with a plain "
            "convolution. Choose another backbone, or three bands."
        ) from error
    network.train(was_training)
