"""A detector with its classes and its calibration: all that a model file holds."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from rs_engine.config.model_file import checksum_of, save_model, write_model
from rs_engine.detection.confidence.calibration import Calibration, Conditions
from rs_engine.detection.confidence.estimates import Confidence
from rs_engine.detection.inference.detector import SceneDetector
from rs_engine.detection.settings import DetectionSettings
from rs_imagery.files.paths import AnyPath


@dataclass(frozen=True, repr=False)
class TrainedDetector:
    """The parts of a detection model.

    Attributes:
        kind: The name of the app that trained it.
        classes: The class names. A detection's label is a position in these.
        detector: The network, with what it needs to search whole images.
        calibration: What turns scores into probabilities, radii and counts, if it is calibrated.
        learned: Checksums of the images that it was trained on, which scoring leaves out.
        file: The file that it was loaded from, if any.
    """

    kind: str
    classes: tuple[str, ...]
    detector: SceneDetector
    calibration: Calibration | None = None
    learned: frozenset[str] = frozenset()
    file: Path | None = None

    @property
    def network(self) -> Any:
        """The PyTorch module."""
        return self.detector.network

    @property
    def settings(self) -> DetectionSettings[Any]:
        """The settings that it was trained with, and any that were changed when it was loaded."""
        return self.detector.settings

    @property
    def confidence(self) -> Confidence:
        """The calibration, applied to the settings that the model has now."""
        search, draws = self.settings.search_settings(), self.settings.model.draw_settings()
        conditions = Conditions(search, self.detector.stage_options, draws)
        return Confidence(self.calibration, conditions, self.classes)

    def save(self, path: AnyPath, *, overwrite: bool = False) -> Path:
        """Write the model to a `.safetensors` file, or into a folder, and return the file.

        An existing model is replaced only if `save` wrote it, or if you give `overwrite=True`.
        """
        return save_model(path, self.write, overwrite)

    def write(self, file: Path) -> None:
        """Write the model file, replacing any that is there."""
        write_model(file, self.network, self.kind, **self.stored_fields())

    def stored_fields(self) -> dict[str, Any]:
        """Return the JSON values that its file holds beside the weights."""
        return {
            "classes": self.classes,
            "settings": self.settings.model_dump(mode="json"),
            "calibration": self.calibration and asdict(self.calibration),
            "learned": sorted(self.learned),
        }

    def checksum(self) -> str:
        """Return a checksum of the weights, the classes and the calibration."""
        return checksum_of(self.network, self.classes, self.stored_fields()["calibration"])
