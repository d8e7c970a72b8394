"""episweep from Python: each command is a call here. Names are imported on first use."""

from importlib import import_module
from typing import Any

_HOMES = {
    "Results": "search.store.results",
    "StudyError": "search.errors",
    "data": "search.onboarding",
    "export": "search.serving",
    "init": "search.onboarding",
    "plan": "search.planning",
    "predict": "search.serving",
    "pull": "search.remote",
    "report": "search.reporting",
    "run": "search.running",
    "status": "search.monitoring",
    "submit": "search.remote",
    "table": "search.comparison",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'search' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
