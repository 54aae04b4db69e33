"""Feature distillation: training one backbone to reproduce the maps of another, without labels.

Shapes: B images of H × W pixels.
"""

from collections.abc import Iterable
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rs_backbones.pyramid import TimmPyramid


class Distiller(nn.Module):
    """A student and a frozen teacher backbone, with the loss that compares their feature maps.

    A 1×1 convolution turns each of the student's maps into a prediction of the teacher's map at the
    same stride. Call `standardise` before training, so that a few of the teacher's channels with
    large values do not dominate the loss.

    Attributes:

    - `student` and `teacher`: the two backbones, which must have the same strides.
    - `guesses`: the 1×1 convolutions, one for each stride.
    - `scalers`: the layers that standardise the teacher's channels, one for each stride.
    """

    def __init__(self, student: TimmPyramid, teacher: TimmPyramid) -> None:
        super().__init__()
        self.student, self.teacher = student, teacher.requires_grad_(False).eval()
        self.guesses = nn.ModuleList(
            nn.Conv2d(width, teacher_width, 1)
            for width, teacher_width in zip(student.channels, teacher.channels, strict=True)
        )
        self.scalers = nn.ModuleList(
            nn.BatchNorm2d(width, momentum=None, affine=False) for width in teacher.channels
        ).eval()

    def forward(self, images: Tensor) -> dict[int, Tensor]:
        """Return the mean squared error at each stride, for RGB images (B, 3, H, W).

        Pixel values run from 0 to 255, and H and W must be multiples of the largest stride.
        Predicting each channel's mean gives an error of about 1.
        """
        maps, targets = _maps(self.student, images), self._targets(images)
        parts = zip(self.student.strides, self.guesses, maps, targets, strict=True)
        return {stride: F.mse_loss(guess(x).float(), y) for stride, guess, x, y in parts}

    def standardise(self, batches: Iterable[Tensor]) -> None:
        """Measure the mean and variance of each of the teacher's channels on batches of images."""
        self.scalers.train()
        for images in batches:
            self._targets(images)
        self.scalers.eval()

    def train(self, mode: bool = True) -> Self:
        """Set the student's training mode. The teacher and its statistics stay frozen."""
        super().train(mode)
        self.teacher.eval()
        self.scalers.eval()
        return self

    @torch.no_grad()
    def _targets(self, images: Tensor) -> list[Tensor]:
        maps = _maps(self.teacher, images)
        return [scale(x.float()) for scale, x in zip(self.scalers, maps, strict=True)]


def _maps(backbone: TimmPyramid, images: Tensor) -> list[Tensor]:
    """Return a backbone's maps for images with values from 0 to 255, which it first normalises."""
    mean, std = torch.tensor([backbone.mean, backbone.std], device=images.device)[..., None, None]
    return backbone((images / 255 - mean) / std)
