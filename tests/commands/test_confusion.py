"""The confusion table stays readable on a screen of 80 columns."""

import pytest

from bayes_rcnn.background import scoring
from rs_engine.cli.printing import print_table
from rs_engine.detection.evaluation import tables


def printed(capsys, monkeypatch, names, kind):
    """Return the words of each line of a table in which every class is correct 1,000 times.

    Each is confused with the next 7 times, but the last is confused with the first 55 times.
    """
    counts = [[0] * len(names) for _ in names]
    for n, row in enumerate(counts):
        row[n], row[(n + 1) % len(names)] = 1000, 55 if n == len(names) - 1 else 7
    monkeypatch.setenv("COLUMNS", "80")
    if kind == "background":
        print_table(scoring.confusion_rows({"classes": names, "confusion": counts}))
    else:
        predicted = {
            n: dict(zip(names, row, strict=True)) for n, row in zip(names, counts, strict=True)
        }
        failures = {
            "confusion": predicted,
            "missed": {names[-1]: 3},
            "false_alarms": {names[-1]: 4},
        }
        print_table(tables.confusion_rows({"classes": names, "failures": failures}), tight=True)
    return [line.split() for line in capsys.readouterr().out.splitlines() if line.strip(" ─")]


@pytest.mark.parametrize("kind", ["background", "detection"])
@pytest.mark.parametrize("count", [2, 6, 7, 10, 11, 15, 37, 200])
def test_no_name_or_number_is_broken(capsys, monkeypatch, kind, count):
    names = [f"storage-tank-{n}" for n in range(count)]
    lines = printed(capsys, monkeypatch, names, kind)
    assert count + 1 <= len(lines) <= count + 2
    assert all(any({name, "1000"} <= set(line) for line in lines) for name in names)


def test_many_classes_are_listed_with_the_most_confused_first(capsys, monkeypatch):
    lines = printed(capsys, monkeypatch, [f"c{n}" for n in range(37)], "detection")
    assert lines[1:3] == [
        ["c36", "1000", "3", "4", "55", "c0", "(55)"],
        ["c0", "1000", "·", "·", "7", "c1", "(7)"],
    ]


def test_few_classes_make_a_matrix(capsys, monkeypatch):
    assert printed(capsys, monkeypatch, ["ship", "car"], "detection") == [
        ["true", "↓", "predicted", "→", "ship", "car", "missed"],
        ["ship", "1000", "7", "·"],
        ["car", "55", "1000", "3"],
        ["false", "alarms", "·", "4", "·"],
    ]
