"""Files and hub sets to labelled splits, label trees and seeded samples of shots."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from data_prep.errors import DataError as DataError

if TYPE_CHECKING:
    from data_prep.cleaning import clean as clean
    from data_prep.loading import Summary as Summary
    from data_prep.loading import load as load
    from data_prep.loading import summarise as summarise
    from data_prep.sampling import sample_shots as sample_shots
    from data_prep.sampling import sample_validation as sample_validation
    from data_prep.sampling import short_classes as short_classes
    from data_prep.spec import DataSpec as DataSpec

_HOMES = {
    "DataSpec": "spec",
    "Summary": "loading",
    "clean": "cleaning",
    "load": "loading",
    "sample_shots": "sampling",
    "sample_validation": "sampling",
    "short_classes": "sampling",
    "summarise": "loading",
}
__all__ = ["DataError", "Summary", "clean"]
"""Those that the manual shows. The others are for `search`."""


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'data_prep' has no attribute {name!r}")
    return getattr(import_module(f"data_prep.{_HOMES[name]}"), name)
