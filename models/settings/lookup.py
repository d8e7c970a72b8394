"""From a method's name to its declaration, built in or the user's."""

import inspect
import sys
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

from models.errors import ModelError
from models.settings import keywords
from models.settings.common import COMMON
from models.settings.declaration import Method, Setting, suggest
from models.settings.methods import METHODS
from models.user_code.importing import load_class
from models.user_code.source import Source, read_source

_RESERVED = {setting.name for setting in COMMON} | {"shots", "validation", "seed", "variant", "dataset"}


def find_source(name: str, base: Path) -> Source | None:
    """The source of a user's method, or None for a built-in one."""
    if name in METHODS:
        return None
    if ":" not in name:
        raise ModelError(f"method cannot be {name!r}: {suggest(name, METHODS)}, or FILE.py:NAME for your own")
    return read_source(name, base)


def find_method(name: str, source: Source | None, stated: Iterable[str] = ()) -> Method:
    """`stated` are the names of the study's settings, for a method that takes any."""
    if source is None:
        return METHODS[name]
    return _widened(source, tuple(stated)) if _declare(source).takes_any else _declare(source)


def method_for_a_study(name: str, base: Path, stated: Iterable[str] = ()) -> Method:
    """A head may not declare a shared setting's name. One in a saved model may, since names are added."""
    method = find_method(name, find_source(name, base), stated)
    for taken in () if method.whole else sorted(_RESERVED & {setting.name for setting in method.settings}):
        raise ModelError(
            f"{method.name} declares the setting {taken!r}, whose name is taken; "
            "to change a shared setting's default, put it in `defaults`"
        )
    return method


@lru_cache(maxsize=256)
def _widened(source: Source, names: tuple[str, ...]) -> Method:
    return keywords.widened(_declare(source), load_class(source), names)


@lru_cache(maxsize=32)
def _declare(source: Source) -> Method:
    head, name = load_class(source), source.attribute
    # Importing it here would import torch, which a whole model may not need.
    home = sys.modules.get("models.head")
    if not (home and isinstance(head, type) and issubclass(head, home.Head)):
        if keywords.is_whole(head):
            return keywords.declare(head, name, f"{source.module}:{name}")
        if callable(head) and not inspect.isclass(head):
            return keywords.declare_function(head, name, f"{source.module}:{name}")
        raise ModelError(
            f"the method {name} must be a function, a subclass of episweep.Head, "
            "or a class with `fit` and `predict_proba`, or for numbers `predict`"
        )
    return _declare_head(head, name, f"{source.module}:{name}")


def _declare_head(head: Any, name: str, home: str) -> Method:
    if not isinstance(head.settings, list | tuple) or not all(isinstance(s, Setting) for s in head.settings):
        raise ModelError(f"{name}.settings must be a list of episweep.Setting")
    if not isinstance(head.terms, list | tuple) or not all(str(term).isidentifier() for term in head.terms):
        raise ModelError(f"{name}.terms must be a list of names")
    if "l2" in head.terms:
        raise ModelError(f"{name}.terms: every method already has `l2`")
    for setting in head.settings:
        setting.check(setting.default)
    shared = {setting.name: setting for setting in COMMON}
    for key in head.defaults.keys() - shared.keys():
        raise ModelError(f"{name}.defaults has {key!r}: {suggest(key, shared)}")
    return Method(
        name=name,
        head=home,
        summary=head.__doc__ or "",
        settings=tuple(head.settings),
        terms=tuple(term for term in head.terms if term != "classification"),
        has_own_loss="classification" in head.terms,
        defaults={key: shared[key].check(value) for key, value in head.defaults.items()},
        cloze=head.cloze,
        epistemic=head.epistemic,
        writes=keywords.declared_writes(head, name),
    )
