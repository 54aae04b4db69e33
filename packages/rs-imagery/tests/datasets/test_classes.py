"""Class names are equal whatever their letter case and Unicode form."""

import subprocess
import sys

from rs_imagery.datasets.classes import class_key, index_classes, merge_classes

COMPOSED, DECOMPOSED = "Caf\u00e9", "cafe\u0301"


def test_case_and_unicode_form_do_not_count_but_accents_do():
    assert class_key(COMPOSED) == class_key(DECOMPOSED) != class_key("cafe")


def test_merging_keeps_the_first_lists_order_and_spelling():
    merged = merge_classes(["ship", COMPOSED], [DECOMPOSED, "van", "SHIP", "Van"])
    assert merged == (("ship", COMPOSED, "van"), [1, 2, 0, 2])


def test_a_class_takes_its_most_common_spelling():
    classes, labels = index_classes(["ship", "Ship", "car", "Ship"])
    assert (classes, labels) == (("car", "Ship"), {"car": 0, "ship": 1, "Ship": 1})


def test_the_module_imports_without_torch():
    code = "import sys, rs_imagery.datasets.classes; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
