"""Text on its way to a terminal or a spreadsheet. It is the user's, and must not act as commands."""

import re
import sys

# Control characters but tab and newline, those that reverse the direction of text, and lone surrogates.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

_NUMBER = re.compile(r"[-+]?\d+\.?\d*")
_ID = re.compile(r"[-+@][-\w./:@]*=*|\+[-\d ().]+")
"""Ids, handles and phone numbers. With no function and no link to a program, none can run anything."""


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


def inert_unless_id(text: str) -> str:
    """For a column that the user will join on, where an apostrophe would make the join miss."""
    return text if _ID.fullmatch(text) else inert(text)


def inert(text: str) -> str:
    """A spreadsheet runs what starts like a formula, unless an apostrophe comes first."""
    text = text.replace("\r", " ")
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 1.5 * size:
            return f"{seconds / size:.{seconds < 10 * size:d}f} {unit}"
    return f"{seconds:.0f} s"
