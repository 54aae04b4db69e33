"""A report's section on what the posterior's σ learned."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import nn

from rs_bayes import bayes_layers
from rs_engine.reports.page import ReportSection
from rs_engine.reports.plots import panels, picture

_PERCENTILES = (5, 50, 95)


def sigma_report(parts: Mapping[str, nn.Module]) -> tuple[dict[str, float], ReportSection]:
    """Return each part's median σ over its starting value, and a section that shows them all."""
    growth = {name: _sigma_growth(part) for name, part in parts.items()}
    return {name: float(np.median(values)) for name, values in growth.items()}, _section(growth)


@torch.no_grad()
def _sigma_growth(part: nn.Module) -> np.ndarray:
    """Return each weight's σ over its starting value."""
    ratios = [layer.sigma.weight.flatten() / layer.start_sigma for layer in bayes_layers(part)]
    return torch.cat(ratios).cpu().numpy()


def _section(growth: dict[str, np.ndarray]) -> ReportSection:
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
