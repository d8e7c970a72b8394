"""`episweep doctor`."""

from search.cli.printing import Format, print_json
from search.terminal import printable, show


def command(format: Format = Format.terminal) -> None:
    """Show what this machine has, what a run will use, and how to mend the difference."""
    from search.running.doctor import doctor

    checkup = doctor()
    if format is Format.json:
        print_json(checkup)
    else:
        show("\n".join(map(printable, str(checkup).splitlines())))
