"""From a method's name to its declaration, built in or the user's."""

import sys
from functools import lru_cache
from pathlib import Path
from typing import Any

from models.errors import ModelError
from models.methods import whole
from models.methods.declared import METHODS
from models.methods.importing import load_class
from models.methods.source import Source, read_source
from models.settings.common import COMMON, FREE_NAMES
from models.settings.declaration import Method, Setting, suggest

_RESERVED = frozenset(
    {setting.name for setting in COMMON} - FREE_NAMES | {"shots", "validation", "seed", "variant", "dataset"}
)


def find_source(name: str, base: Path) -> Source | None:
    """The source of a user's method, or None for a built-in one."""
    if name in METHODS:
        return None
    if ":" not in name:
        raise ModelError(
            f"method cannot be {name!r}: {suggest(name, METHODS)}, or FILE.py:Class for your own"
        )
    return read_source(name, base)


def find_method(name: str, source: Source | None) -> Method:
    return METHODS[name] if source is None else _declare(source)


@lru_cache(maxsize=32)
def _declare(source: Source) -> Method:
    head, name = load_class(source), source.attribute
    # Importing it here would import torch, which a whole model may not need.
    home = sys.modules.get("models.methods.head")
    if not (home and isinstance(head, type) and issubclass(head, home.Head)):
        if whole.is_whole(head):
            return whole.declare(head, name, f"{source.module}:{name}")
        raise ModelError(
            f"the method {name} must be a subclass of episweep.Head, "
            "or a class with `fit` and `predict_proba`"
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
        if setting.name in _RESERVED:
            raise ModelError(
                f"{name} declares the setting {setting.name!r}, whose name is taken; "
                "to change a shared setting's default, put it in `defaults`"
            )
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
        writes=whole.declared_writes(head, name),
    )
