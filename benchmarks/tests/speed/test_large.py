import json
import sys

import pytest

from rs_bench.speed.large import measure_command, merge_random_detections
from rs_engine.errors import UsageError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Linux's units")


def test_the_peak_is_that_of_the_command_alone():
    usage = measure_command("timeit", "-n1", "-r1", "b'x' * 100_000_000")
    assert 0.1 < usage.gigabytes < 0.15  # This process has torch, which alone takes more.


def test_a_failed_command_is_quoted():
    with pytest.raises(UsageError, match="ZeroDivisionError"):
        measure_command("timeit", "1 / 0")


@pytest.mark.slow
def test_200_windows_are_merged():
    assert 100_000 < merge_random_detections(20, 10)[0] < 200_000


@pytest.mark.slow
def test_every_row_is_measured_at_a_small_size(bench, untrained):
    printed = bench("large", untrained("fgaa"), "--fraction=0.0004", "--json")
    *commands, merging = json.loads(printed.out)["rows"]
    assert merging["work"].startswith("Merging 1,000 detections")
    assert [0.01 < row["gigabytes"] < 4 for row in commands] == [True] * 16  # no `calibrate`
    assert sum(0 < (row["outside"] or 0) < 1 for row in commands) == 8
