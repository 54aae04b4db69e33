"""Pascal VOC and its relatives: an XML file for each image, beside it or in a separate folder."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rs_imagery.datasets.dataset import Dataset
from rs_imagery.datasets.formats.voc.label_file import FULL_TURN, ROOTS, Angle, read_file
from rs_imagery.datasets.formats.voc.split_lists import add_by_lists
from rs_imagery.datasets.labels.draft import Draft
from rs_imagery.datasets.labels.folder import Folder
from rs_imagery.datasets.labels.interface import LabelFormat
from rs_imagery.datasets.labels.pairing import read_per_image

# DIOR has both kinds of box, and HRSC2016 repeats its full set as Train and Test.
_PREFERRED = ("oriented bounding boxes", "fulldataset")
_SIZE_SLACK = 0.05  # DIOR's two sets of labels differ on some images' sizes.

_MANY = 10  # This many different fractions under 2π show that angles are radians.
_STRAY_SHARE = 0.05  # of the angles. Fewer that exceed 2π do not show that all are degrees.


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
        unit = _radians_per_unit(angles, draft.notes)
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


def _radians_per_unit(angles: Sequence[Angle], notes: list[str]) -> float:
    """Return the factor that turns all the angles into radians, and add a note on their unit.

    They are degrees if they are whole numbers or exceed 2π. They are radians if they stay within 2π
    and either are many or have three decimals or more. Anything else is a `DataError`.
    """
    turns = [angle for angle in angles if angle.value]
    if not turns:
        return 0
    small = [angle for angle in turns if abs(angle.value) <= FULL_TURN]
    fractions = {angle.value for angle in small if not angle.value.is_integer()}
    like_radians = len(fractions) >= _MANY or any(round(value, 2) != value for value in fractions)
    large = len(turns) - len(small)
    stated = {angle.node.attributes.get("unit", "").lower()[:3] for angle in angles}
    stated &= {"deg", "rad"}
    if len(stated) == 1:
        degrees = stated == {"deg"}
    elif not stated and (
        not fractions or large > (_STRAY_SHARE * len(turns) if like_radians else 0)
    ):
        degrees = True
    elif not stated and like_radians and not large:
        degrees = False
    else:
        largest = max(turns, key=lambda angle: abs(angle.value))
        raise largest.node.error(
            f"the angle {largest.value:g} and the others in this dataset could be degrees or "
            'radians. Write this one as <angle unit="degrees"> or <angle unit="radians">, and '
            "that unit will be used for all."
        )
    notes.append(f"The boxes' angles are read as {'degrees' if degrees else 'radians'}.")
    return math.pi / 180 if degrees else 1


FORMAT = LabelFormat("voc", "an XML file for each image (Pascal VOC)", recognise, read)
