"""The model that `load_superres` returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bayes_rcnn.superres.enlarger import Enlarger
from bayes_rcnn.superres.enlarging import enlarge_files
from bayes_rcnn.superres.scoring import score_unlearned
from bayes_rcnn.superres.settings import SuperresSettings
from rs_engine.config.model_file import checked_field, read_model, rebuilt, save_model, write_model
from rs_engine.config.model_paths import model_path
from rs_engine.config.pixels import checked_bands
from rs_engine.errors import UsageError
from rs_engine.hardware import Hardware
from rs_engine.lifecycle.hold_out import stored_learned
from rs_engine.lifecycle.results import Metrics
from rs_engine.progress import showing_progress
from rs_imagery import Reading
from rs_imagery.files.paths import AnyPath, as_paths
from rs_superres import DRAWS, LESRCNN

KIND = "superres"


def build(settings: SuperresSettings) -> LESRCNN:
    """Return the untrained network that the settings describe."""
    return LESRCNN(
        **settings.model.model_dump(exclude={"temperature"}), restores=settings.data.degraded > 0
    )


@dataclass(frozen=True, repr=False)
class SuperresModel(Enlarger):
    """A trained super-resolution model.

    Attributes:
        learned: Checksums of the images that it was trained on, which scoring leaves out.
        file: The file that it was loaded from, if any.
    """

    learned: frozenset[str] = frozenset()
    file: Path | None = None

    @classmethod
    def load(cls, path: AnyPath, hardware: Hardware, restore: bool = False) -> "SuperresModel":
        """Return the model in a model file or a run folder."""
        weights, fields = read_model(file := model_path(path), KIND)
        settings = checked_field(file, fields.get("settings"), SuperresSettings)
        network = hardware.place_model(rebuilt(file, lambda: build(settings), weights))
        return cls(
            network,
            settings,
            hardware,
            learned=stored_learned(file, fields),
            file=file.absolute(),
            restore=restore,
        )

    def save(self, path: AnyPath, *, overwrite: bool = False) -> Path:
        """Write the model to a `.safetensors` file, or into a folder, and return the file.

        An existing model is replaced only if `save` wrote it, or if you give `overwrite=True`.
        """
        return save_model(path, self.write, overwrite)

    def write(self, file: Path) -> None:
        """Write the model file, replacing any that is there."""
        settings = self.settings.model_dump(mode="json")
        write_model(file, self.network, KIND, settings=settings, learned=sorted(self.learned))

    def evaluate(self, images: AnyPath | Sequence[AnyPath], *, progress: bool = True) -> Metrics:
        """Return PSNR and SSIM under `model` and `bicubic`, as the command `superres eval` does.

        `images` are sharp files, or folders of them. Images that it was trained on are left out.
        """
        with showing_progress(progress):
            return score_unlearned(self, as_paths(images), self.learned, self.file)

    def enlarge_to_folder(
        self,
        images: AnyPath | Sequence[AnyPath],
        out: AnyPath,
        *,
        spread: bool = False,
        overwrite: bool = False,
        bands: Sequence[int] | None = None,
        progress: bool = True,
    ) -> list[Path]:
        """Enlarge files of any size into `out`, as `superres run` does, and return the new files.

        With `spread`, each pixel's standard deviation is written too.
        """
        if spread and not self.settings.model.bayesian:
            raise UsageError("This model is not Bayesian, so it has no spread. Leave out --spread.")
        draws, reading = DRAWS if spread else 0, Reading(checked_bands(bands))
        with showing_progress(progress):
            return enlarge_files(self, as_paths(images), Path(out), draws, overwrite, reading)

    def __repr__(self) -> str:
        return f"<super-resolution model, ×{self.scale}>"
