"""A few fixed rounds of `fuzz_parsers.py` for each parser."""

import runpy
from pathlib import Path

import pytest

FUZZER = runpy.run_path(str(Path(__file__).with_name("fuzz_parsers.py")))


@pytest.mark.parametrize("parser", FUZZER["PARSERS"])
def test_only_our_own_errors_come_out(tmp_path, parser):
    outcomes, failures = FUZZER["fuzz"](parser, range(40), tmp_path)
    assert not failures, failures[0]
    assert outcomes["read"]
    assert outcomes["refused"]
