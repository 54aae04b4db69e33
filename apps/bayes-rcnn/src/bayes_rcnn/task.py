"""Detection with the ELBO as its loss (Eq. 19–21), and a report on what σ learned."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from bayes_rcnn.sigma_section import sigma_report
from rs_bayes import bayes_layers, kl_divergence, kl_weight
from rs_engine.detection.training.task import DetectionTask
from rs_engine.task import Evaluation

# With fewer windows than this, the prior would outweigh the labels and cost accuracy.
_LEAST_WINDOWS = 500
_PARTS = ("neck", "rpn", "head")


class BayesTask(DetectionTask):
    """Detection for a network with Bayesian layers."""

    def losses(self, batch: list[Any], progress: float) -> dict[str, Tensor]:
        """Return the detection losses and the weighted KL term."""
        posterior = self.trained.settings.model.posterior
        beta = kl_weight(progress, posterior.kl_warmup)
        windows = max(self.samples.epoch_size, _LEAST_WINDOWS)
        kl = posterior.temperature * kl_divergence(self.model) / windows
        return super().losses(batch, progress) | {"kl": beta * kl}

    def evaluate(self) -> Evaluation:
        """Score and calibrate the model, and report what each part's σ learned."""
        evaluation = super().evaluate()
        parts = {name: getattr(self.model, name) for name in _PARTS if hasattr(self.model, name)}
        medians, section = sigma_report(
            {n: part for n, part in parts.items() if bayes_layers(part)}
        )
        return replace(
            evaluation,
            metrics=evaluation.metrics | {"sigma_over_start": medians},
            sections=[*evaluation.sections, section],
        )
