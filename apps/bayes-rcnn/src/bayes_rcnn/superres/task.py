"""Super-resolution as a task for the training loop."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from bayes_rcnn.sigma_section import sigma_report
from bayes_rcnn.superres.model import SuperresModel
from bayes_rcnn.superres.scoring import (
    METHODS,
    UNSCORABLE,
    Twins,
    bicubic,
    pairs_in,
    score_rows,
    score_scenes,
)
from rs_bayes import kl_divergence, kl_weight
from rs_engine.lifecycle.hold_out import no_score
from rs_engine.reports.page import Picture, ReportSection
from rs_engine.reports.plots import heat_map
from rs_engine.task import Evaluation
from rs_imagery import PatchPairs, Pixels, Raster, RasterStore, Scene, resized, shrunk
from rs_imagery.sampling.patch_pairs import PartlyDegraded

# The mean absolute error, over this, is a Laplace likelihood's loss for one band of one pixel.
_TYPICAL_ERROR = 0.02
_NOISE_WEIGHT = 1e-3  # small, so that the branch has little part in clipping the gradient
_LEAST_VALUES = 5e7  # As in detection, the prior must not outweigh a small training set.
_EXAMPLES, _EXAMPLE_SIDE, _ZOOM = 4, 96, 4
SCORED_SIDE = 512


class SuperresTask:
    """Trains the network to restore sharp patches from shrunken ones."""

    def __init__(
        self, superres: SuperresModel, train: Sequence[Raster], val: Sequence[Scene], twins: Twins
    ) -> None:
        self.superres, self.model, self.val = superres, superres.network, val
        self.twins = twins
        data, seed = superres.settings.data, superres.settings.train.seed
        pairs = PatchPairs(
            train, data.patch, superres.scale, data.scale, data.candidates, data.recolour, seed
        )
        self.samples = PartlyDegraded(pairs, data.degraded)

    def losses(self, batch: list[tuple[Tensor, ...]], progress: float) -> dict[str, Tensor]:
        """Return the mean absolute error on coarse and sharp patches, and any further terms."""
        to_device, network = self.superres.hardware.place_images, self.superres.settings.model
        *sides, degraded = map(torch.stack, zip(*batch, strict=True))
        coarse, sharp = (to_device(side) / 255 for side in sides)
        enlarged, noise = self.model.with_noise(coarse, degraded.to(coarse.device))
        errors = (enlarged - sharp).abs()
        losses = {"error": errors.mean()}
        if noise is not None:
            # Detached, or this Laplace likelihood would let the enlargement neglect its hard parts.
            surprise = errors.detach() / noise + (noise * 255).log()
            losses["noise"] = _NOISE_WEIGHT * surprise.mean()
        if network.bayesian:
            values = max(self.samples.epoch_size * sharp[0].numel(), _LEAST_VALUES)
            kl = network.temperature * _TYPICAL_ERROR * kl_divergence(self.model) / values
            losses["kl"] = kl_weight(progress) * kl
        return losses

    def save(self, path: Path) -> None:
        """Write the model file."""
        self.superres.write(path)

    def evaluate(self) -> Evaluation:
        """Score the model beside bicubic enlargement, and draw some examples."""
        if not self.val:
            return no_score(METHODS)
        if not (scores := score_scenes(self.superres, self.val, self.twins)):
            return no_score(METHODS, UNSCORABLE)
        headline = {
            "PSNR": scores["model"]["psnr"],
            "PSNR, bicubic": scores["bicubic"]["psnr"],
            "SSIM": scores["model"]["ssim"],
            "SSIM, bicubic": scores["bicubic"]["ssim"],
        }
        text = f"Measured on the brightness of the middle {SCORED_SIDE} px of held-out images."
        with RasterStore(verify=False) as store:
            rasters = [scene.open(store) for scene in self.val[:: -(-len(self.val) // _EXAMPLES)]]
            pairs = [next(pairs_in(raster, None, self.superres.scale), None) for raster in rasters]
        examples = [self._example(truth) for _, truth in filter(None, pairs)]
        sections = [
            ReportSection("Quality", text, table=score_rows(scores)),
            ReportSection("Examples", f"Each pixel is shown {_ZOOM} wide.", figures=examples),
        ]
        if self.superres.settings.model.bayesian:
            parts = {"IEEB": self.model.ieeb, "RB": self.model.sub_pixel, "IRB": self.model.irb}
            scores["sigma_over_start"], section = sigma_report(parts)
            sections.append(section)
        return Evaluation(scores, headline, sections)

    def _example(self, truth: Pixels) -> list[Picture]:
        """Return pictures of the middle of an image: coarse, enlarged in both ways, and true."""
        height, width, _ = truth.shape
        side = min(_EXAMPLE_SIDE, width, height)
        truth = Raster.of(truth).square(width / 2, height / 2, side, side)
        coarse = shrunk(truth, self.superres.scale)
        shown = {
            "input": coarse,
            "bicubic": bicubic(coarse, self.superres.scale),
            "model": self.superres.enlarge(coarse),
            "truth": truth,
        }
        if self.superres.settings.model.bayesian:
            spread = self.superres.spread(coarse)
            heat = heat_map(spread / np.maximum(spread.max(), 1e-6))
            shown[f"spread, up to {spread.max():.2g} of 255"] = heat
        return [
            Picture.photo(caption, resized(pixels, side * _ZOOM, side * _ZOOM, "nearest"))
            for caption, pixels in shown.items()
        ]
