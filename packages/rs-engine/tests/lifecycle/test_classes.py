import pytest

from rs_engine.errors import UsageError
from rs_engine.lifecycle.classes import labels_named, match_classes

KNOWN = "ship", "caf\u00e9"


def test_names_match_in_any_letter_case_and_unicode_form():
    assert match_classes(KNOWN, ["CAFE\u0301", "hut", "Ship"], "") == ((*KNOWN, "hut"), [1, 2, 0])
    assert labels_named(["CAFE\u0301", "Ship", "ship"], KNOWN, "--classes") == [0, 1]


def test_unknown_names_are_refused_with_the_choices():
    with pytest.raises(UsageError, match=r"hut, and none is among the predicted ship.*so rename"):
        match_classes(KNOWN, ["hut"], "rename")
    with pytest.raises(UsageError, match=r"--classes: there is no class '0'. Choose from: ship"):
        labels_named([0], KNOWN, "--classes")
