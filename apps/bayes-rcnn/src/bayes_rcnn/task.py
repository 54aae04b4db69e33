"""Detection with the ELBO as its loss (Eq. 19–21), and a report on what σ learned."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rs_bayes import bayes_layers, kl_divergence, kl_weight
from rs_engine.detection.task import DetectionTask
from rs_engine.plots import panels, picture
from rs_engine.report import ReportSection
from rs_engine.task import Evaluation

# With fewer windows than this, the prior would outweigh the labels and cost accuracy.
_LEAST_WINDOWS = 500
_PARTS = ("neck", "rpn", "head")
_PERCENTILES = (5, 50, 95)


class BayesTask(DetectionTask):
    def losses(self, batch: list[Any], progress: float) -> dict[str, Tensor]:
        posterior = self.detector.settings.model.posterior
        beta = kl_weight(progress, posterior.kl_warmup)
        windows = max(self.samples.epoch_size, _LEAST_WINDOWS)
        kl = posterior.temperature * kl_divergence(self.model) / windows
        return super().losses(batch, progress) | {"kl": beta * kl}

    def evaluate(self) -> Evaluation:
        evaluation = super().evaluate()
        growth = {part: _sigma_growth(getattr(self.model, part)) for part in _PARTS}
        medians = {part: float(np.median(values)) for part, values in growth.items()}
        return replace(
            evaluation,
            metrics=evaluation.metrics | {"sigma_over_start": medians},
            sections=[*evaluation.sections, _sigma_section(growth)],
        )


@torch.no_grad()
def _sigma_growth(part: torch.nn.Module) -> np.ndarray:
    """Each weight's σ over its starting value."""
    ratios = [layer.sigma.weight.flatten() / layer.start_sigma for layer in bayes_layers(part)]
    return torch.cat(ratios).cpu().numpy()


def _sigma_section(growth: dict[str, np.ndarray]) -> ReportSection:
    figure, axes = panels(list(growth), "log₁₀(σ / start)")
    for panel, values in zip(axes, growth.values(), strict=True):
        panel.hist(np.log10(values, dtype=np.float64), 40)
        panel.axvline(0, color="black", linestyle="--")
    axes[0].set_ylabel("weights")
    rows = [
        [part, f"{len(values):,}", *(f"{p:.3g}" for p in np.percentile(values, _PERCENTILES))]
        for part, values in growth.items()
    ]
    return ReportSection(
        "What σ learned",
        "Each weight's σ over its starting value, so 1 and the dashed line mean no change. σ "
        "grows toward the prior's where the data allows, and stays small where a weight matters.",
        table=[["part", "weights", "5th percentile", "median", "95th percentile"], *rows],
        figures=[[picture(figure)]],
    )
