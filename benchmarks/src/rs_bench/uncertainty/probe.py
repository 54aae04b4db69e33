"""A Bayesian model's class predictions for the labelled boxes, in place of its own proposals.

Shapes: T draws, M objects, K classes.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from rs_bayes import split_uncertainty
from rs_engine.detection.model import DetectionModel
from rs_engine.progress import track
from rs_imagery import Raster, Scene, grid

Degrade = Callable[[Image.Image], Image.Image]
"""A function that damages a window's pixels, as by noise or blur."""


@dataclass(frozen=True)
class Probe:
    """The class logits of every labelled object, with background as the last class.

    Attributes:
        images: The number of each object's image (M,).
        labels: Each object's true class (M,).
        logits: The logits (M, K + 1) under the weights' means.
        drawn: The logits (T, M, K + 1) under each draw of the weights.
    """

    images: NDArray[np.int64]
    labels: NDArray[np.int64]
    logits: Tensor
    drawn: Tensor

    @classmethod
    def of(
        cls, model: DetectionModel, scenes: Sequence[Scene], degrade: Degrade = lambda image: image
    ) -> "Probe":
        """Return the model's logits for the scenes' objects, after `degrade` changes the pixels."""
        parts = []
        for number, scene in enumerate(track(scenes, "Probing")):
            with model.detector.store() as store:
                for labels, logits, drawn in _by_window(model, scene, scene.open(store), degrade):
                    parts.append((torch.full_like(labels, number), labels, logits, drawn))
        images, labels, logits, drawn = map(torch.cat, zip(*parts, strict=True))
        return cls(images.numpy(), labels.numpy(), logits.double(), drawn.double().transpose(0, 1))

    def signals(self, given_an_object: bool = False) -> dict[str, NDArray[np.float64]]:
        """Return each measure of uncertainty (M,), by name.

        The score and the two variances are those of the likeliest class, as a detection's are.
        `given_an_object` takes background out of the softmax.
        """
        outputs = self.logits.shape[1] - given_an_object
        mean, drawn = self.logits[:, :outputs].softmax(1), self.drawn[..., :outputs].softmax(2)
        likeliest = torch.arange(len(mean)), self.logits[:, :-1].argmax(1)
        pooled, aleatoric, epistemic = split_uncertainty(drawn, diagonal=True)
        return {
            "1 − score": (1 - mean[likeliest]).numpy(),
            "entropy": _entropy(mean).numpy(),
            "aleatoric": aleatoric[likeliest].numpy(),
            "epistemic": epistemic[likeliest].numpy(),
            "epistemic, all classes": epistemic.sum(1).numpy(),
            "mutual information": (_entropy(pooled) - _entropy(drawn).mean(0)).numpy(),
        }


def _entropy(probabilities: Tensor) -> Tensor:
    return torch.special.entr(probabilities).sum(-1)


@torch.no_grad()
def _by_window(
    model: DetectionModel, scene: Scene, raster: Raster, degrade: Degrade
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yield labels, logits and drawn logits. An object is seen in the window nearest to it."""
    detector, network, options = model.detector, model.network, model.settings.predict
    scale = detector.scaling.scale_for(raster)
    objects = detector.truth(scene.objects[~scene.objects.ignore]).moved(0, 0, scale)
    windows = grid(raster.extent(scale), options.window, options.overlap)
    middles = torch.tensor([(w.x + w.width / 2, w.y + w.height / 2) for w in windows])
    nearest = torch.cdist(objects.boxes[:, :2], middles).argmin(1)
    for number in nearest.unique().tolist():
        window = windows[number]
        seen = objects[nearest == number].moved(-window.x, -window.y)
        boxes = seen.boxes.to(detector.hardware.device)
        pixels = np.asarray(degrade(Image.fromarray(raster.read(window, scale))))
        with detector.hardware.autocast():
            features = network.features(detector.as_batch(pixels))
            levels = network.neck(features).levels
            logits = network.head(levels, [boxes])[0]
            drawn = network.sampler.outputs(features, levels, [boxes])[0]
        yield seen.labels, logits.cpu(), drawn.cpu().transpose(0, 1)
