"""Background classification as a task for the training loop."""

from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from bayes_rcnn.background.model import BackgroundModel
from bayes_rcnn.background.scoring import confusion_rows, measure_rows, score_images
from rs_engine.lifecycle.hold_out import no_score
from rs_engine.reports.page import Picture, ReportSection
from rs_engine.task import Evaluation
from rs_imagery import ClassSamples, Raster

_SMOOTHING = 0.1
_MISTAKES, _IN_A_ROW = 18, 6


class BackgroundTask:
    """Trains a classifier on augmented crops of images, each with its class."""

    def __init__(
        self,
        classifier: BackgroundModel,
        train: Sequence[tuple[Raster, int]],
        val: Sequence[tuple[Path, str]],
    ) -> None:
        self.classifier, self.model, self.val = classifier, classifier.network, val
        data, seed = classifier.settings.data, classifier.settings.train.seed
        self.samples = ClassSamples(train, data.size, data.least_crop, data.autoaugment, seed)

    def losses(self, batch: list[tuple[Tensor, int]], progress: float) -> dict[str, Tensor]:
        """Return the cross-entropy on images (3, H, W), each with its label."""
        images, labels = zip(*batch, strict=True)
        logits = self.model(self.classifier.hardware.place_images(torch.stack(images)))
        truth = torch.tensor(labels, device=logits.device)
        return {"class": F.cross_entropy(logits, truth, label_smoothing=_SMOOTHING)}

    def save(self, path: Path) -> None:
        """Write the model file."""
        self.classifier.write(path)

    def evaluate(self) -> Evaluation:
        """Score the classifier, and show some of its mistakes."""
        if not self.val:
            return no_score(["accuracy"])
        scores, predicted, truth = score_images(self.classifier, self.val)
        text = f"On {scores['images']} validation images. Each class is scored against the rest."
        sections = [
            ReportSection("Measures", text, table=measure_rows(scores)),
            ReportSection("Confusion matrix", table=confusion_rows(scores)),
        ]
        if wrong := [n for n, label in enumerate(predicted) if label != truth[n]]:
            chosen = wrong[:: -(-len(wrong) // _MISTAKES)]
            pictures = [self._mistake(*self.val[n], predicted[n]) for n in chosen]
            text = f"{len(chosen)} of {len(wrong)}."
            sections.append(ReportSection.gallery("Mistakes", text, pictures, _IN_A_ROW))
        return Evaluation(scores, {"accuracy": scores["accuracy"]}, sections)

    def _mistake(self, path: Path, name: str, predicted: int) -> Picture:
        caption = f"{path.name}: {name}, called {self.classifier.classes[predicted]}"
        with self.classifier.store() as store:
            return Picture.photo(caption, self.classifier.middle(store.open(path)))
