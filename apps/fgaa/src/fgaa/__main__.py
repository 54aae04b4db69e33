"""`python -m fgaa` is the `fgaa` command."""

from fgaa.cli import main

main()
