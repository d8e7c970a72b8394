"""`python -m search` is the `episweep` command."""

from search.cli import main

main()
