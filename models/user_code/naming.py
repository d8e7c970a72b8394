"""The name by which a study knows a class or function that Python passed to it. Imports without torch."""

import inspect
import sys
import warnings
from pathlib import Path
from typing import Any

from models.errors import ModelError
from models.user_code import interactive
from models.user_code.importing import is_installed, load_module, loaded_modules
from models.user_code.source import Source, read_source


def name_of(code: Any, base: Path) -> str:
    """`module:Name`, where the module of a notebook or script is `__main__`."""
    name = getattr(code, "__qualname__", "")
    if not name.isidentifier():
        raise ModelError(
            f"{name or repr(code)} has no name of its own that a worker could import; "
            "define it with `def` or `class` at the top of a cell or file"
        )
    typed, is_of_a_cell = f"{code.__module__}:{name}", code.__module__ == interactive.MAIN
    if is_of_a_cell and interactive.namespace().get(name) is not code:
        raise ModelError(f"{name} was defined again after the study took it; make the study again")
    try:
        source = read_source(typed, base)
        entry = load_module(source)
    except ModelError as error:
        if is_of_a_cell or not is_installed(Path(inspect.getfile(sys.modules[code.__module__]))):
            raise
        raise ModelError(f"{name} belongs to a library; call it from a function or class of yours") from error
    if is_of_a_cell:
        for copy in vars(entry).values():
            _check_same(copy)
    _warn_of_changed_modules(source)
    return typed


def _check_same(copy: Any) -> None:
    """Workers run a definition's text, which knows nothing of what later cells did to the object."""
    live: Any = interactive.namespace().get(getattr(copy, "__qualname__", ""))
    if not interactive.is_defined_here(live):
        return
    changed = _differences(_described(copy), _described(live))
    for base in filter(interactive.is_defined_here, getattr(live, "__bases__", ())):
        if interactive.namespace().get(base.__name__) is not base:
            changed.append(f"base class {base.__name__}")
    if changed:
        raise ModelError(
            f"{live.__name__} is no longer what its source says: its {changed[0]} has changed since it was "
            "defined. Make the change in the cell that defines it, and run that cell again"
        )


def _warn_of_changed_modules(source: Source) -> None:
    """No refusal, since a module may differ for good reasons: it may hold a cache, or the time."""

    def public(module: Any) -> dict[str, Any]:
        return {
            f"{module.__name__}.{key}": _described(item) if _is_its_own(item, module) else _member(item)
            for key, item in vars(module).items()
            if not key.startswith("_") and not inspect.ismodule(item)
        }

    for name, copy in loaded_modules(source).items():
        if name in sys.modules and (changed := _differences(public(copy), public(sys.modules[name]))):
            warnings.warn(
                f"in this process {changed[0]} is not what its file says, and trials run the file. "
                f"If they should see a change, save it in the file and reload {name}",
                stacklevel=2,
            )


def _is_its_own(item: Any, module: Any) -> bool:
    return (inspect.isclass(item) or inspect.isfunction(item)) and item.__module__ == module.__name__


def _differences(found: dict[str, Any], wanted: dict[str, Any]) -> list[str]:
    return [key for key in {**wanted, **found} if found.get(key) != wanted.get(key)]


def _described(value: Any) -> dict[str, Any]:
    """What can be compared between a class or function and its copy."""
    if not inspect.isclass(value):
        function = inspect.unwrap(value)
        defaults = _member([function.__defaults__, function.__kwdefaults__])
        return {"default argument": defaults, "name": function.__code__.co_qualname}
    members = {
        f"`{key}`": _member(item)
        for key, item in vars(value).items()
        if not key.startswith("__") or inspect.isfunction(item)
    }
    return members | {"base class": _member(value.__bases__)}


def _member(item: Any) -> Any:
    if (constant := interactive.spelt(item)) is not None:
        return constant
    if inspect.isclass(item) or inspect.isbuiltin(item):
        return item.__qualname__
    if inspect.isfunction(inspect.unwrap(item)):
        return _described(item)
    if isinstance(item, list | tuple | dict):
        return list(map(_member, item.items() if isinstance(item, dict) else item))
    # Of other objects: the parameters of scikit-learn's estimators, and the default of a `Setting`.
    parameters = item.get_params(deep=False) if hasattr(type(item), "get_params") else None
    return type(item).__qualname__, _member(parameters), interactive.spelt(getattr(item, "default", None))
