"""A dataset with an XML file for each image, beside it or in a folder of their own."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from rs_imagery.datasets.dataset import Dataset
from rs_imagery.datasets.formats.voc.angles import radians_per_unit
from rs_imagery.datasets.formats.voc.label_file import ROOTS, read_annotation
from rs_imagery.datasets.formats.voc.split_lists import add_by_lists
from rs_imagery.datasets.labels.annotations import LabelledImage
from rs_imagery.datasets.labels.draft import Draft, unlabelled_sheets
from rs_imagery.datasets.labels.folder import Folder, Found
from rs_imagery.datasets.labels.pairing import Namesakes
from rs_imagery.files.problems import ReadOptions

NAME, LISTS_IMAGES = "voc", False

# DIOR has both kinds of box, and HRSC2016 repeats its full set as Train and Test.
_PREFERRED = ("oriented bounding boxes", "fulldataset")
_SIZE_SLACK = 0.05  # DIOR's two sets of labels differ on some images' sizes.


def recognise(folder: Folder, options: ReadOptions) -> Found:
    """Return the XML files of labels. Imagery comes with others, whose faults do not matter."""
    roots = folder.xml_roots
    folders = {file.parent for file, root in roots.items() if root in ROOTS}
    # One among them that a crash emptied or cut short must not leave its image as background.
    damaged = {f for f, root in roots.items() if f.parent in folders and ROOTS[0].startswith(root)}
    return Found([file for file, root in roots.items() if root in ROOTS or file in damaged])


def read(folder: Folder, files: list[Path], options: ReadOptions) -> Dataset | None:
    draft, annotations = Draft(folder, options.problems), {}
    for file in _preferred(draft, files):
        with draft.problems.noting():
            annotations[file] = read_annotation(file, draft.problems)
    angles = [drawn.angle for one in annotations.values() for drawn in one.objects if drawn.angle]
    unit = 0.0
    with draft.problems.noting():
        unit = radians_per_unit(angles, draft.notes)

    images, sheets = Namesakes(folder, folder.images, list(annotations), options), []
    for file, annotation in annotations.items():
        image = images.image_of(file, annotation.image_name)
        labels = [drawn.turned(unit) for drawn in annotation.objects]
        sheets.append(LabelledImage((image or file).stem, image, file, labels, annotation.size))
    add_by_lists(
        draft, sheets + ([] if folder.is_file else unlabelled_sheets(images.images, sheets))
    )

    layouts = Counter(annotation.layout for annotation in annotations.values())
    layout = next((name for name, _ in layouts.most_common() if name != NAME), NAME)
    if layout == NAME and any("horizontal bounding boxes" in str(f).lower() for f in annotations):
        layout = "dior"
    return draft.dataset(layout).with_scenes(lambda scene: [replace(scene, size_slack=_SIZE_SLACK)])


def _preferred(draft: Draft, files: list[Path]) -> list[Path]:
    folders = ["/".join(draft.folder.inside(file)[:-1]).lower() for file in files]
    for word in _PREFERRED:
        chosen = [file for file, folder in zip(files, folders, strict=True) if word in folder]
        if 0 < len(chosen) < len(files):
            draft.notes.append(f"Reading {chosen[0].parent}. --labels chooses another folder.")
            return chosen
    return files
