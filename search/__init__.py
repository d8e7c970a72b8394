"""episweep from Python: each command is a call here. Names are imported on first use."""

from importlib import import_module
from typing import Any

_HOMES = {
    "Results": "search.store.results",
    "StudyError": "search.errors",
    "cache_entries": "search.features.cache",
    "clear_cache": "search.features.cache",
    "data": "search.onboarding",
    "debug": "search.running.alone",
    "evaluate": "search.serving",
    "export": "search.serving",
    "fetch": "search.running.fetching",
    "history": "search.monitoring",
    "init": "search.onboarding",
    "plan": "search.running.plan",
    "predict": "search.serving",
    "pull": "search.remote",
    "rank": "search.serving",
    "report": "search.reporting",
    "run": "search.running.driver",
    "shipped_studies": "search.study.shipped",
    "status": "search.monitoring",
    "submit": "search.remote",
    "table": "search.comparison",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'search' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
