"""The name by which a study knows a class or function that Python passed to it. Imports without torch."""

import inspect
from pathlib import Path
from typing import Any

from models.errors import ModelError
from models.methods import interactive
from models.methods.importing import load_module
from models.methods.source import read_source


def name_of(code: Any, base: Path) -> str:
    """`module:Name`, where the module of a notebook or script is `__main__`."""
    name = getattr(code, "__qualname__", "")
    if not name.isidentifier():
        raise ModelError(
            f"{name or repr(code)} has no name of its own that a worker could import; "
            "define it with `def` or `class` at the top of a cell or file"
        )
    typed = f"{code.__module__}:{name}"
    if code.__module__ == interactive.MAIN:
        if interactive.namespace().get(name) is not code:
            raise ModelError(f"{name} was defined again after the study took it; make the study again")
        for copy in vars(load_module(read_source(typed, base))).values():
            _check_same(copy)
    return typed


def _check_same(copy: Any) -> None:
    """Workers run a definition's text, which knows nothing of what later cells did to the object."""
    live: Any = interactive.namespace().get(getattr(copy, "__qualname__", ""))
    if not interactive.is_defined_here(live):
        return
    found, wanted = _described(copy), _described(live)
    changed = [key for key in {**wanted, **found} if found.get(key) != wanted.get(key)]
    for base in filter(interactive.is_defined_here, getattr(live, "__bases__", ())):
        if interactive.namespace().get(base.__name__) is not base:
            changed.append(f"base class {base.__name__}")
    if changed:
        raise ModelError(
            f"{live.__name__} is no longer what its source says: its {changed[0]} has changed since it was "
            "defined. Make the change in the cell that defines it, and run that cell again"
        )


def _described(value: Any) -> dict[str, Any]:
    """What can be compared between an object and its copy."""
    if not inspect.isclass(value):
        function = inspect.unwrap(value)
        defaults = interactive.spelt([function.__defaults__, function.__kwdefaults__])
        return {"default argument": defaults, "name": function.__code__.co_qualname}
    return {
        f"`{key}`": _member(item)
        for key, item in vars(value).items()
        if not key.startswith("__") or inspect.isfunction(item)
    }


def _member(item: Any) -> Any:
    if inspect.isfunction(inspect.unwrap(item)):
        return _described(item)
    if isinstance(item, list | tuple):
        return list(map(_member, item))
    # A `Setting` keeps its default here.
    return interactive.spelt(item), interactive.spelt(getattr(item, "default", None))
