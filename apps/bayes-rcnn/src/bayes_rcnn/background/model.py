"""The model that `load_background` returns."""

from dataclasses import dataclass
from pathlib import Path

from bayes_rcnn.background.classifier import Classifier
from bayes_rcnn.background.scoring import score_unlearned
from bayes_rcnn.background.settings import BackgroundSettings
from rs_backbones import TimmClassifier
from rs_engine.config.model_file import checked_field, read_model, rebuilt, save_model, write_model
from rs_engine.config.model_paths import model_path
from rs_engine.hardware import Hardware
from rs_engine.lifecycle.hold_out import stored_learned
from rs_engine.lifecycle.results import Metrics
from rs_engine.progress import showing_progress
from rs_imagery.files.paths import AnyPath

KIND = "background"


@dataclass(frozen=True, repr=False)
class BackgroundModel(Classifier):
    """A trained classifier of surroundings.

    Attributes:
        kinds (tuple[str, ...]): The names of the kinds of surroundings that it learned.
        classes (tuple[str, ...]): The answers that it can give: those kinds, and then `unsure`.
        learned: Checksums of the images that it was trained on, which scoring leaves out.
        file: The file that it was loaded from, if any.
    """

    learned: frozenset[str] = frozenset()
    file: Path | None = None

    @classmethod
    def load(cls, path: AnyPath, hardware: Hardware) -> "BackgroundModel":
        """Return the model in a model file or a run folder."""
        weights, fields = read_model(file := model_path(path), KIND)
        classes = checked_field(file, fields.get("classes"), tuple[str, ...])
        settings = checked_field(file, fields.get("settings"), BackgroundSettings)
        shape = settings.model.name, len(classes), settings.data.size
        network = rebuilt(file, lambda: TimmClassifier(*shape, pretrained=False), weights)
        learned = stored_learned(file, fields)
        return cls(
            hardware.place_model(network), classes, settings, hardware, learned, file.absolute()
        )

    def save(self, path: AnyPath, *, overwrite: bool = False) -> Path:
        """Write the model to a `.safetensors` file, or into a folder, and return the file.

        An existing model is replaced only if `save` wrote it, or if you give `overwrite=True`.
        """
        return save_model(path, self.write, overwrite)

    def write(self, file: Path) -> None:
        """Write the model file, replacing any that is there."""
        fields = {
            "settings": self.settings.model_dump(mode="json"),
            "learned": sorted(self.learned),
        }
        write_model(file, self.network, KIND, classes=self.kinds, **fields)

    def evaluate(
        self, data: AnyPath, split: str | None = None, *, progress: bool = True
    ) -> Metrics:
        """Return the `accuracy` and each class's measures, as the command `background eval` does.

        `data` has a folder of images for each class. Images that it was trained on are left out.
        """
        with showing_progress(progress):
            return score_unlearned(self, Path(data), split, self.learned, self.file)

    def __repr__(self) -> str:
        return f"<background model of {', '.join(self.kinds)}>"
