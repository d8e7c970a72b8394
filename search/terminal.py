"""Text on its way to a terminal. Names, labels and messages are the user's, and must not act as commands."""

import re
import sys

# Control characters but tab and newline, those that reverse the direction of text, and lone surrogates.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """The text with each character that a terminal would obey spelt out, as in `\\x1b[2J`."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def printable_json(text: str) -> str:
    """JSON that means the same, with the characters that a terminal would obey written as escapes."""
    return _ACTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def show(text: object = "") -> None:
    """Print a result on standard output."""
    print(printable(text))


def for_standard_output(data: str) -> str:
    """Data such as CSV stays exact on its way to a file or a pipe."""
    return printable(data) if sys.stdout.isatty() else data


def tell(text: object) -> None:
    """Print a note, a warning or an error on standard error."""
    print(printable(text), file=sys.stderr)


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 1.5 * size:
            return f"{seconds / size:.{seconds < 10 * size:d}f} {unit}"
    return f"{seconds:.0f} s"
