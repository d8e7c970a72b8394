"""Studies from Python: each command is a call here. Names are imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from search.comparison import Comparison, table
    from search.comparison.best import Best, best
    from search.errors import StudyError
    from search.features.cache import cache_entries, clear_cache
    from search.monitoring import Status, history
    from search.onboarding.inspection import data
    from search.onboarding.starter import init
    from search.remote.pulling import pull
    from search.remote.submitting import submit
    from search.remote.watching import status, watch
    from search.reporting import Report, figures, report
    from search.running.alone import debug
    from search.running.doctor import Checkup, doctor
    from search.running.driver import RunResult, run
    from search.running.plan import Plan, fetch, plan
    from search.serving import Evaluation, Exported, evaluate, export, predict, rank
    from search.store.results import Results
    from search.study.document import shipped_studies
    from search.tracking import Tracker, TrialRecord

_HOMES = {
    "comparison": ("Comparison", "table"),
    "comparison.best": ("Best", "best"),
    "errors": ("StudyError",),
    "features.cache": ("cache_entries", "clear_cache"),
    "monitoring": ("Status", "history"),
    "onboarding.inspection": ("data",),
    "onboarding.starter": ("init",),
    "remote.pulling": ("pull",),
    "remote.submitting": ("submit",),
    "remote.watching": ("status", "watch"),
    "reporting": ("Report", "figures", "report"),
    "running.alone": ("debug",),
    "running.doctor": ("Checkup", "doctor"),
    "running.driver": ("RunResult", "run"),
    "running.plan": ("Plan", "fetch", "plan"),
    "serving": ("Evaluation", "Exported", "evaluate", "export", "predict", "rank"),
    "store.results": ("Results",),
    "study.document": ("shipped_studies",),
    "tracking": ("Tracker", "TrialRecord"),
}
__all__ = [
    "Best", "Checkup", "Comparison", "Evaluation", "Exported", "Plan", "Report", "Results", "RunResult",
    "Status", "StudyError", "Tracker", "TrialRecord", "best", "cache_entries", "clear_cache", "data", "debug",
    "doctor", "evaluate", "export", "fetch", "figures", "history", "init", "plan", "predict", "pull", "rank",
    "report", "run", "shipped_studies", "status", "submit", "table", "watch",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"search.{module}"), name)
    raise AttributeError(f"module 'search' has no attribute {name!r}")
