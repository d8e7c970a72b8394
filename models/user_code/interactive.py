"""Writes a class or function of a notebook or a running script as a module of its own. No torch is needed.

Workers, results and exported models get that text, as they get a file's. Nothing is pickled.
"""

import __future__

import ast
import builtins
import inspect
import linecache
import math
import re
import symtable
import sys
from collections.abc import Callable, Iterator
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from models.errors import ModelError
from models.user_code.name_clashes import PACKAGES

MAIN = "__main__"
_MOST_VALUES = 100_000

Definition = ast.ClassDef | ast.FunctionDef


def namespace() -> dict[str, Any]:
    return vars(sys.modules[MAIN])


def is_defined_here(value: Any) -> bool:
    return (inspect.isclass(value) or inspect.isfunction(inspect.unwrap(value))) and value.__module__ == MAIN


def module_text(name: str) -> str:
    """The definition of this name, after the imports, constants and other definitions that it uses."""
    if not is_defined_here(namespace().get(name)):
        raise ModelError(
            f"{MAIN}:{name} stands for a class or function of a notebook or script, and this process defines "
            f"none of that name. Run the cell that defines it, or save it in a file and write FILE.py:{name}"
        )
    module = _Module()
    module.bind(name, name)
    future = ["from __future__ import annotations"] * (
        namespace().get("annotations") is __future__.annotations
    )
    imports = "\n".join([*future, *sorted(module.imports)])
    return "\n\n\n".join(filter(None, [imports, *module.statements])) + "\n"


def spelt(value: Any, item_named: Callable[[Any], str | None] = lambda item: None) -> str | None:
    """An expression for a constant, or None. `item_named` gives one for any other item of a container."""
    kind = type(value)
    if kind is float and not math.isfinite(value):
        return f"float('{value}')"
    if value is None or kind in (bool, int, float, str, bytes, range):
        return repr(value)
    if kind is re.Pattern:
        return f"__import__('re').compile({value.pattern!r}, {value.flags})"
    if isinstance(value, PurePath):
        return f"__import__('pathlib').Path({str(value)!r})"
    if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biufU":
        array = f"__import__('numpy').array({spelt(value.tolist())}, {value.dtype.str!r})"
        return None if value.size > _MOST_VALUES else array + "[()]" * (kind is not np.ndarray)
    if kind not in (list, tuple, set, frozenset, dict) or len(value) > _MOST_VALUES:
        return None
    items = [
        spelt(item, item_named) or item_named(item) for item in (value.items() if kind is dict else value)
    ]
    if None in items:
        return None
    listed = "".join(f"{item}, " for item in (sorted(map(str, items)) if kind in (set, frozenset) else items))
    if kind is tuple:
        return f"({listed})"
    return f"[{listed}]" if kind is list else f"{kind.__name__}([{listed}])"


class _Module:
    def __init__(self) -> None:
        self.imports: set[str] = set()
        self.statements: list[str] = []
        self._bound: set[str] = set()

    def bind(self, name: str, user: str) -> None:
        """Gives the name the meaning that it has in the notebook now. `user` is the definition that asks."""
        if name in self._bound or name not in namespace() or name.startswith("__"):
            return
        self._bound.add(name)
        value = namespace()[name]
        if inspect.unwrap(value) is getattr(builtins, name, self):  # IPython wraps `open`.
            return
        if isinstance(value, ModuleType):
            self.imports.add(f"import {value.__name__}" + f" as {name}" * (name != value.__name__))
        elif (constant := spelt(value, self._named)) is not None:
            self.statements.append(f"{name} = {constant}")
        elif is_defined_here(value):
            self._define(name, value)
        elif home := _public_home(value):
            self.imports.add(
                f"from {home} import {value.__name__}" + f" as {name}" * (name != value.__name__)
            )
        else:
            raise ModelError(
                f"{user} uses `{name}`, a {type(value).__name__} that exists only in this process. Workers "
                f"get source code and plain constants, so create or load it inside {user}"
            )

    def _named(self, item: Any) -> str | None:
        """A name for a class or function that stands in a list or dictionary."""
        name: str = getattr(item, "__name__", "")
        if is_defined_here(item) and namespace().get(name) is item:
            self.bind(name, name)
            return name
        if home := _public_home(item):
            alias = f"_{home.replace('.', '_')}_{name}"
            self.imports.add(f"from {home} import {name} as {alias}")
            return alias
        return None

    def _define(self, name: str, value: Any) -> None:
        own = value.__qualname__
        if not own.isidentifier() or namespace().get(own) is not value:
            raise ModelError(
                f"`{name}` is a lambda, is made inside a function, or was defined again since; "
                "define it with `def` or `class` at the top of a cell or script"
            )
        if own != name:
            self.bind(own, own)
            self.statements.append(f"{name} = {own}")
            return
        node = _definition(value)
        text = ast.unparse(node)
        for used in sorted(_global_names(symtable.symtable(text, name, "exec"))):
            self.bind(used, name)
        self.imports.update(f"import {module}" for module in _submodules(node))
        self.statements.append(text)
        if inspect.isfunction(value):
            constants = ((key, spelt(item)) for key, item in vars(value).items())
            self.statements += [f"{name}.{key} = {constant}" for key, constant in constants if constant]


def _global_names(scope: symtable.SymbolTable) -> set[str]:
    # A class's body may read a global and then bind the same name, as in `settings = settings`.
    own = {
        each.get_name()
        for each in scope.get_symbols()
        if each.is_referenced() and (each.is_global() or scope.get_type() == "class")
    }
    return own.union(*map(_global_names, scope.get_children()))


def _submodules(node: Definition) -> Iterator[str]:
    """`import sklearn.svm` binds only `sklearn`, which does not import `svm` by itself."""
    for attribute in (each for each in ast.walk(node) if isinstance(each, ast.Attribute)):
        top, _, rest = ast.unparse(attribute).partition(".")
        package = namespace().get(top)
        if isinstance(package, ModuleType):
            dotted = f"{package.__name__}.{rest}"
            if getattr(sys.modules.get(dotted), "__name__", None) == dotted:
                yield dotted


def _public_home(value: Any) -> str | None:
    """The outermost module that gives it, since libraries move their inner ones."""
    name, steps = getattr(value, "__name__", None), str(getattr(value, "__module__", None)).split(".")
    homes = ["episweep"] * (steps[0] in PACKAGES) + [".".join(steps[: n + 1]) for n in range(len(steps))]
    if not isinstance(name, str) or steps[0] == MAIN:
        return None
    # `torch.nn.functional` gives many functions that say they are from torch's compiled core.
    homes += ["torch.nn.functional"] * (steps[0] == "torch") + ["scipy.special"] * isinstance(value, np.ufunc)
    return next((home for home in homes if getattr(sys.modules.get(home), name, None) is value), None)


def _definition(value: Any) -> Definition:
    """A function knows where it was typed. A class does not, but its methods or IPython's history do."""
    code = next(_own_code(value), None)
    typed = "".join(linecache.getlines(code.co_filename if code else namespace().get("__file__", "")))
    for text in [typed] if typed else map(_without_magic, namespace().get("_ih", [])[::-1]):
        for node in _definitions(text):
            first = min(each.lineno for each in (node, *node.decorator_list))
            holds = code is None or first <= code.co_firstlineno <= (node.end_lineno or first)
            if node.name == value.__name__ and holds:
                return node
    raise ModelError(
        f"Python has not kept the source of {value.__name__}, as in its plain shell or with `python -c`. "
        f"Use a notebook or a script, or save it in a file and write FILE.py:{value.__name__}"
    )


def _without_magic(cell: str) -> str:
    """IPython's history holds a cell under `%%time` or `%%capture` as a call, with the cell as a string."""
    call = cell.removeprefix("get_ipython().run_cell_magic")
    return cell if call == cell else str(ast.literal_eval(call)[-1])


def _own_code(value: Any) -> Iterator[CodeType]:
    for member in vars(value).values() if inspect.isclass(value) else [value]:
        function = inspect.unwrap(getattr(member, "fget", member))
        is_typed_here = isinstance(function, FunctionType) and function.__globals__ is namespace()
        if is_typed_here and function.__code__.co_qualname.partition(".")[0] == value.__name__:
            yield function.__code__


def _definitions(text: str) -> list[Definition]:
    try:
        nodes = [node for node in ast.walk(ast.parse(text)) if isinstance(node, Definition)]
    except SyntaxError:
        return []
    return sorted(nodes, key=lambda node: -node.lineno)
