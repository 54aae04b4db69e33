"""Pascal VOC and its relatives: an XML file for each image, beside it or in a separate folder."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from rs_imagery.datasets.dataset import Dataset
from rs_imagery.datasets.formats.voc.angles import radians_per_unit
from rs_imagery.datasets.formats.voc.label_file import ROOTS, read_file
from rs_imagery.datasets.formats.voc.split_lists import add_by_lists
from rs_imagery.datasets.labels.draft import Draft
from rs_imagery.datasets.labels.folder import Folder
from rs_imagery.datasets.labels.interface import LabelFormat
from rs_imagery.datasets.labels.pairing import read_per_image

# DIOR has both kinds of box, and HRSC2016 repeats its full set as Train and Test.
_PREFERRED = ("oriented bounding boxes", "fulldataset")
_SIZE_SLACK = 0.05  # DIOR's two sets of labels differ on some images' sizes.


def recognise(folder: Folder) -> list[Path]:
    """Return the XML files of labels, and not the metadata files that come with imagery."""
    roots = folder.xml_roots
    folders = {file.parent for file, root in roots.items() if root in ROOTS}
    # A file that a crash cut short must be reported, or its image would count as background.
    damaged = {f for f, root in roots.items() if f.parent in folders and ROOTS[0].startswith(root)}
    return [file for file, root in roots.items() if root in ROOTS or file in damaged]


def read(folder: Folder, files: list[Path]) -> Dataset:
    """Return the dataset, in the splits that its `ImageSets` or its folders give."""
    draft, contents = Draft(folder), {}
    for file in _preferred(draft, files):
        with folder.problems.noting():
            contents[file] = read_file(file, folder.problems)
    angles = [shape.angle for voc in contents.values() for shape in voc.shapes if shape.angle]
    unit = 0.0
    with folder.problems.noting():
        unit = radians_per_unit(angles, draft.notes)
    add_by_lists(draft, read_per_image(folder, [*contents], lambda f: contents[f].turned(unit)))

    dialects = Counter(voc.dialect for voc in contents.values() if voc.dialect != "voc")
    is_dior = any("horizontal bounding boxes" in str(file).lower() for file in contents)
    plain = "dior" if is_dior else "voc"
    dataset = draft.dataset(dialects.most_common()[0][0] if dialects else plain)
    return dataset.with_scenes(lambda scene: [replace(scene, size_slack=_SIZE_SLACK)])


def _preferred(draft: Draft, files: list[Path]) -> list[Path]:
    """Return the files of the better folder, where DIOR or HRSC2016 comes with several."""
    folders = ["/".join(draft.folder.inside(file)[:-1]).lower() for file in files]
    for word in _PREFERRED:
        chosen = [file for file, folder in zip(files, folders, strict=True) if word in folder]
        if 0 < len(chosen) < len(files):
            draft.notes.append(f"Reading {chosen[0].parent}. Give --labels to read another folder.")
            return chosen
    return files


FORMAT = LabelFormat("voc", "an XML file for each image (Pascal VOC)", recognise, read)
