"""Lists and mappings that were saved as text, as JSON, Python and NumPy write them."""

import ast
import json
import re
import warnings
from contextlib import suppress
from typing import Any

JSON = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=lambda _: None, strict=False)
"""Numbers stay as typed."""

_LONGEST = 1_000_000
_WORDS = {"true": True, "false": False, "null": None, "nan": None, "True_": True, "False_": False}
_ITEM = re.compile(
    r"""(?:(?P<number>-?\d[\d.]*(?:e[-+]?\d+)?)|'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?|[\w.]+|[)\]}])"""
    r"""(?P<gap>\s+(?=[-\w'"\[({]))?"""
)


def parsed(cell: Any) -> Any:
    """The list or mapping that a text spells, with its numbers as typed. Anything else stays as it is."""
    if not isinstance(cell, str) or len(cell) > _LONGEST or not re.match(r"\s*([\[({]|set\(\))", cell):
        return cell
    for parse in (JSON.decode, _of_python):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            value = parse(cell)
            json.dumps(value, ensure_ascii=False).encode()  # Half of a character could not be stored.
            return value if isinstance(value, list | dict) else cell
    return cell


def _of_python(text: str) -> Any:
    if text.startswith("['") and not re.search(r'["\\]', text):
        with suppress(ValueError):  # Most are plain lists of words, and JSON reads those far sooner.
            return JSON.decode(text.replace("'", '"'))

    def mended(item: re.Match[str]) -> str:
        # NumPy writes no commas, and Python would join its strings into one.
        return (repr(item["number"]) if item["number"] else item[0]) + "," * bool(item["gap"])

    with warnings.catch_warnings(action="ignore"):
        return _value(ast.parse(_ITEM.sub(mended, text.strip()), mode="eval").body)


def _value(node: ast.expr | None) -> Any:
    """Unlike `ast.literal_eval`, this keeps a set's order, and looks inside `np.int64(3)`."""
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(word) | ast.Attribute(attr=word) if word in _WORDS:
            return _WORDS[word]
        case ast.List(items) | ast.Tuple(items) | ast.Set(items) | ast.Call(ast.Name("set"), items):
            return list(map(_value, items))
        case ast.Dict(keys, values):
            return {str(_value(key)): _value(value) for key, value in zip(keys, values, strict=True)}
        case ast.Call(ast.Attribute() | ast.Name("array"), [inner]):
            return _value(inner)
    raise ValueError("no literal")
