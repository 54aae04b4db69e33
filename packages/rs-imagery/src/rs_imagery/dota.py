"""A dataset in the DOTA layout, v1.0 or v1.5."""

from pathlib import Path

from rs_imagery.dataset import Dataset
from rs_imagery.dota_labels import read_labels
from rs_imagery.dota_layout import find_scenes
from rs_imagery.problems import Problems
from rs_imagery.sheets import Label, Sheet, assemble


def read_dota(
    root: Path,
    label_folder: str | None = None,
    images: bool = True,
    problems: Problems | None = None,
) -> Dataset:
    """Read every labelled split under `root`.

    `label_folder` chooses where a split has several, such as `labelTxt-v1.5`. With `images`
    off, none need exist, and `root` may itself be a folder of label files.
    """
    problems = problems or Problems()
    sources = find_scenes(root, label_folder, images)
    files = [file for pairs in sources.values() for _, _, file in pairs]
    content = {file: read_labels(file, problems) for file in files if file}
    _refuse_missing_classes(content, problems)
    sheets = {
        split: [
            Sheet(name, image, file, content[file] if file else []) for name, image, file in own
        ]
        for split, own in sources.items()
    }
    unlabelled = files.count(None)
    note = f"Images with no label file count as background: {unlabelled} of {len(files)}."
    return assemble(root, "dota", sheets, problems, [note] if unlabelled else [])


def _refuse_missing_classes(content: dict[Path, list[Label]], problems: Problems) -> None:
    """Among named classes, a lone 0, 1 or 2 is a difficulty whose class was left out."""
    rows = [(file, label) for file, labels in content.items() for label in labels]
    if not all(label.name.isdecimal() for _, label in rows):
        for file, label in rows:
            if label.name in ("0", "1", "2"):
                problems.fault(f"{file}, {label.where}: no class is named. Add its name.")
