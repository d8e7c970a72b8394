"""Which keys of its `config` a user's function reads, where its source shows that."""

import ast
import inspect
import textwrap
from collections.abc import Callable
from functools import lru_cache
from typing import Any


@lru_cache(maxsize=32)
def keys_read(function: Callable[..., Any]) -> frozenset[str] | None:
    """None unless every use of its first parameter is `config["name"]` or `config.get("name")`."""
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    except (OSError, TypeError, SyntaxError):
        return None
    if not isinstance(definition, ast.FunctionDef) or definition.decorator_list:
        return None
    config, keys, uses = next(iter(inspect.signature(function).parameters)), [], 0
    for node in ast.walk(definition):
        match node:
            case ast.Name(name) if name == config:
                uses += 1
            case ast.Subscript(ast.Name(name), ast.Constant(str(key))) | ast.Call(
                ast.Attribute(ast.Name(name), "get"), [ast.Constant(str(key)), *_]
            ) if name == config:
                keys.append(key)
    return frozenset(keys) if len(keys) == uses else None
