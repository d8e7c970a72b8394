"""Text that stays text when a CSV file is opened in a spreadsheet."""

import re

_NUMBER = re.compile(r"[-+]?\d+\.?\d*")


def inert(text: str) -> str:
    """A spreadsheet runs what starts like a formula, unless an apostrophe comes first."""
    text = text.replace("\r", " ")
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text
