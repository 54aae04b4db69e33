from rs_bench.report import escaped


def test_a_name_cannot_break_a_table():
    assert escaped("a|b\n*c*") == r"a\|b \*c\*"
