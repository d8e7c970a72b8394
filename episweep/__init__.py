"""episweep from Python: a call for each command, their results and errors, and what a head is made of.

Names are imported on first use, so that checking a study or reading a table never imports torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from episweep._packages import claim_for_calls

if TYPE_CHECKING:
    from cluster.errors import ClusterError
    from data_prep import DataError, Summary
    from models import (
        Context,
        DivergedError,
        Head,
        ModelError,
        Output,
        Predictor,
        Sample,
        Setting,
        load_model,
        when,
    )
    from models.prompts.verbalizer import Verbalizer
    from search import (
        Best,
        Checkup,
        Comparison,
        Evaluation,
        Exported,
        Plan,
        Report,
        Results,
        RunResult,
        Status,
        StudyError,
        Tracker,
        TrialRecord,
        best,
        cache_entries,
        clear_cache,
        data,
        debug,
        doctor,
        evaluate,
        export,
        fetch,
        figures,
        history,
        init,
        plan,
        predict,
        pull,
        rank,
        report,
        run,
        shipped_studies,
        status,
        submit,
        table,
        watch,
    )

    __version__: str

__all__ = [
    "Best", "Checkup", "ClusterError", "Comparison", "Context", "DataError", "DivergedError", "Evaluation",
    "Exported", "Head", "ModelError", "Output", "Plan", "Predictor", "Report", "Results", "RunResult",
    "Sample", "Setting", "Status", "StudyError", "Summary", "Tracker", "TrialRecord", "Verbalizer", "best",
    "cache_entries", "clear_cache", "data", "debug", "doctor", "evaluate", "export", "fetch", "figures",
    "history", "init", "load_model", "plan", "predict", "pull", "rank", "report", "run", "shipped_studies",
    "status", "submit", "table", "watch", "when",
]  # fmt: skip

_HOMES = {
    "ClusterError": "cluster.errors",
    "DataError": "data_prep",
    "Summary": "data_prep",
    "Verbalizer": "models.prompts.verbalizer",
}

# Hidden from type checkers, so that they report a misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "__version__":
            return import_module("importlib.metadata").version("episweep")
        if name not in __all__:
            raise AttributeError(f"module 'episweep' has no attribute {name!r}")
        claim_for_calls()
        home = _HOMES.get(name) or ("search" if name in import_module("search").__all__ else "models")
        globals()[name] = getattr(import_module(home), name)
        return globals()[name]


def __dir__() -> list[str]:
    return list(__all__)
