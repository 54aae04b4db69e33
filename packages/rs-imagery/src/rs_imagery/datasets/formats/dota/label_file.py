"""One DOTA label file, whose lines each have 8 coordinates, a class and perhaps a difficulty."""

from pathlib import Path

from rs_imagery.datasets.labels.annotations import Label, are_fractions
from rs_imagery.files.problems import Problems
from rs_imagery.files.text import Row, is_number, read_rows


def read_labels(file: Path, problems: Problems) -> list[Label]:
    """Return the objects in a file, and report each bad line to `problems`."""
    labels = []
    with problems.noting():
        for row in read_rows(file, least_fields=9):
            with problems.noting():
                labels.append(_label(row))
    if are_fractions(labels):
        problems.fault(f"{file} holds fractions of the image's size. Give coordinates in pixels.")
    return labels


def holds_objects(file: Path) -> bool:
    """Return whether a text file has objects in DOTA's form, on at least half of its lines."""
    labels = read_labels(file, problems := Problems(gather=True))
    return len(labels) >= max(len(problems.faults), 1) and not are_fractions(labels)


def _label(row: Row) -> Label:
    expected = "Expected x1 y1 x2 y2 x3 y3 x4 y4, a class, and perhaps a difficulty of 0, 1 or 2."
    if len(row.fields) < 9:
        raise row.error(f"this row has only {len(row.fields)} of 9 fields. {expected}")
    corners, words = row.numbers(row.fields[:8]), row.fields[8:]
    if len(words) > 2 and is_number(words[0]):
        raise row.error(
            f"this row has more than 8 numbers. {expected} Write decimals with a point."
        )
    if is_number(words[0]) and not words[0].isdecimal():
        raise row.error(f"the class is the number {words[0]}. {expected}")
    difficulty = 0.0
    if len(words) > 1 and words[-1].lower() in ("true", "false"):
        words[-1] = str(int(words[-1].lower() == "true"))
    if len(words) > 1 and is_number(words[-1]):
        difficulty = float(words.pop())
        if difficulty not in (0, 1, 2):
            raise row.error(f"the difficulty is {difficulty:g}. {expected}")
    if any(map(is_number, words[1:])):
        raise row.error(f"a number follows the class. {expected} Quote a name that holds one.")
    return Label(corners, " ".join(words), f"line {row.line}", difficulty > 0)
