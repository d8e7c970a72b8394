"""Text that stays text when a CSV file is opened in a spreadsheet."""

import re

_NUMBER = re.compile(r"[-+]?\d+\.?\d*")
_ID = re.compile(r"[-+@][-\w./:@]*=*|\+[-\d ().]+")
"""Ids, handles and phone numbers. With no function and no link to a program, none can run anything."""


def inert_unless_id(text: str) -> str:
    """For a column that the user will join on, where an apostrophe would make the join miss."""
    return text if _ID.fullmatch(text) else inert(text)


def inert(text: str) -> str:
    """A spreadsheet runs what starts like a formula, unless an apostrophe comes first."""
    text = text.replace("\r", " ")
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text
