"""What the user is told when a callback fails."""

import re

_LONGEST_CAUSE = 700


class TrackerError(Exception):
    """Its message gives the whole cause."""


def cause_of(error: BaseException) -> str:
    """One line. A client's message may quote its server's address, with the password in it."""
    text = str(error) if isinstance(error, TrackerError) else f"{type(error).__name__}: {error}"
    return " ".join(without_password(text).split())[:_LONGEST_CAUSE]


def without_password(text: str) -> str:
    return re.sub(r"://[^/\s]*@", "://", text)
