"""First steps with one's own data: see what is read, and get a study for it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from search.onboarding.inspection import data as data
    from search.onboarding.starter import init as init

_HOMES = {"data": "inspection", "init": "starter"}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'search.onboarding' has no attribute {name!r}")
    return getattr(import_module(f"search.onboarding.{_HOMES[name]}"), name)
