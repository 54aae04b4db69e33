"""`python -m rs_bench` is the `rs-bench` command."""

from rs_bench.cli import main

main()
