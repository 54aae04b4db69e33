"""Teaching one backbone the feature maps of another, without labels."""

from collections.abc import Iterable
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rs_backbones.pyramid import TimmPyramid


class Distiller(nn.Module):
    """A 1×1 convolution turns each of the student's maps into a guess at the teacher's.

    Images (B, 3, H, W) hold RGB from 0 to 255, with sides that the largest stride divides. Call
    `standardise` first, so that a few loud channels do not own the loss.
    """

    def __init__(self, student: TimmPyramid, teacher: TimmPyramid) -> None:
        super().__init__()
        self.student, self.teacher = student, teacher.requires_grad_(False).eval()
        self.guesses = nn.ModuleList(
            nn.Conv2d(own, wanted, 1)
            for own, wanted in zip(student.channels, teacher.channels, strict=True)
        )
        self.scalers = nn.ModuleList(
            nn.BatchNorm2d(width, momentum=None, affine=False) for width in teacher.channels
        ).eval()

    def forward(self, images: Tensor) -> dict[int, Tensor]:
        """The mean squared error at each stride. Guessing each channel's mean scores about 1."""
        own, wanted = _maps(self.student, images), self._targets(images)
        parts = zip(self.student.strides, self.guesses, own, wanted, strict=True)
        return {stride: F.mse_loss(guess(x).float(), y) for stride, guess, x, y in parts}

    def standardise(self, batches: Iterable[Tensor]) -> None:
        """Measure the mean and the variance of each of the teacher's channels."""
        self.scalers.train()
        for images in batches:
            self._targets(images)
        self.scalers.eval()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.teacher.eval()
        self.scalers.eval()
        return self

    @torch.no_grad()
    def _targets(self, images: Tensor) -> list[Tensor]:
        maps = _maps(self.teacher, images)
        return [scale(x.float()) for scale, x in zip(self.scalers, maps, strict=True)]


def _maps(backbone: TimmPyramid, images: Tensor) -> list[Tensor]:
    mean, std = torch.tensor([backbone.mean, backbone.std], device=images.device)[..., None, None]
    return backbone((images / 255 - mean) / std)
