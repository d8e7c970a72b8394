"""Studies on a cluster: sending them, watching them, and bringing their results home."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from search.remote.pulling import Pulled, pull
    from search.remote.submissions import Submission
    from search.remote.submitting import resume, submit

_HOMES = {
    "Pulled": "pulling",
    "Submission": "submissions",
    "pull": "pulling",
    "resume": "submitting",
    "submit": "submitting",
}
__all__ = ["Pulled", "Submission", "pull", "resume", "submit"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
