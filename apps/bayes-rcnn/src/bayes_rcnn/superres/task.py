"""Super-resolution as a task for the training loop."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from matplotlib import colormaps
from PIL import Image
from torch import Tensor

from bayes_rcnn.sigma_section import sigma_report
from bayes_rcnn.superres.model import SuperresModel
from bayes_rcnn.superres.scoring import Pair, bicubic, pairs_in, score_images, score_rows
from rs_bayes import kl_divergence, kl_weight
from rs_engine.console import track
from rs_engine.report import Picture, ReportSection
from rs_engine.task import Evaluation
from rs_imagery import PatchPairs, Raster, shrunk

# The mean absolute error, over this, is a Laplace likelihood's loss for one band of one pixel.
_TYPICAL_ERROR = 0.02
_LEAST_VALUES = 5e7  # As in detection, the prior must not outweigh a small training set.
_SCORED_IMAGES, _SCORED_SIDE = 32, 384
_EXAMPLES, _EXAMPLE_SIDE, _ZOOM = 4, 96, 4


class SuperresTask:
    def __init__(
        self, superres: SuperresModel, train: Sequence[Raster], val: Sequence[Raster]
    ) -> None:
        self.superres, self.model, self.val = superres, superres.network, val
        data, seed = superres.settings.data, superres.settings.train.seed
        self.samples = PatchPairs(
            train, data.patch, superres.scale, data.scale, data.candidates, data.recolour, seed
        )

    def losses(self, batch: list[tuple[Tensor, Tensor]], progress: float) -> dict[str, Tensor]:
        place, network = self.superres.hardware.place_images, self.superres.settings.model
        coarse, sharp = (place(torch.stack(side)) / 255 for side in zip(*batch, strict=True))
        losses = {"error": (self.model(coarse) - sharp).abs().mean()}
        if network.bayesian:
            values = max(self.samples.epoch_size * sharp[0].numel(), _LEAST_VALUES)
            kl = network.temperature * _TYPICAL_ERROR * kl_divergence(self.model) / values
            losses["kl"] = kl_weight(progress) * kl
        return losses

    def save(self, path: Path) -> None:
        self.superres.save(path)

    def evaluate(self) -> Evaluation:
        rasters = self.val[:: -(-len(self.val) // _SCORED_IMAGES)]
        pairs = [pair for raster in rasters for pair in self._middle(raster)]
        if not (scores := score_images(self.superres, ([p] for p in track(pairs, "Scoring")))):
            return Evaluation({}, {}, [ReportSection("Quality", "No image could be scored.")])
        headline = {
            "PSNR": scores["model"]["psnr"],
            "PSNR, bicubic": scores["bicubic"]["psnr"],
            "SSIM": scores["model"]["ssim"],
            "SSIM, bicubic": scores["bicubic"]["ssim"],
        }
        text = "On the middles of held-out images, resized as in training. Luma, border shaved."
        examples = [self._example(truth) for _, truth in pairs[:: -(-len(pairs) // _EXAMPLES)]]
        sections = [
            ReportSection("Quality", text, table=score_rows(scores)),
            ReportSection("Examples", f"Each pixel is shown {_ZOOM} wide.", figures=examples),
        ]
        if self.superres.settings.model.bayesian:
            parts = {"IEEB": self.model.ieeb, "RB": self.model.sub_pixel, "IRB": self.model.irb}
            scores["sigma_over_start"], section = sigma_report(parts)
            sections.append(section)
        return Evaluation(scores, headline, sections)

    def _middle(self, raster: Raster) -> list[Pair]:
        data = self.superres.settings.data
        side = min(raster.width, raster.height, round(_SCORED_SIDE / data.scale))
        size = max(round(side * data.scale), min(side, _EXAMPLE_SIDE))
        middle = raster.square(raster.width / 2, raster.height / 2, side, side)
        resized = middle.resize((size, size), Image.Resampling.BICUBIC)
        return list(pairs_in(Raster.of(resized), None, self.superres.scale))

    def _example(self, truth: Image.Image) -> list[Picture]:
        side = min(_EXAMPLE_SIDE, truth.width)
        truth = Raster.of(truth).square(truth.width / 2, truth.height / 2, side, side)
        coarse = shrunk(truth, self.superres.scale)
        shown = {
            "input": coarse,
            "bicubic": bicubic(coarse, self.superres.scale),
            "model": Image.fromarray(self.superres.enlarge(coarse)),
            "truth": truth,
        }
        if self.superres.settings.model.bayesian:
            spread = self.superres.spread(coarse)
            heat = colormaps["inferno"](spread / np.maximum(spread.max(), 1e-6), bytes=True)
            shown[f"spread, up to {spread.max():.2g} levels"] = Image.fromarray(heat[..., :3])
        size = side * _ZOOM, side * _ZOOM
        return [
            Picture.photo(n, i.resize(size, Image.Resampling.NEAREST)) for n, i in shown.items()
        ]
