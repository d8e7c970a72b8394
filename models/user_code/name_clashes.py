"""Tells a project's own `models` or `search` from episweep's, in a user's imports. Imports without torch."""

import ast
import pkgutil
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

PACKAGES = frozenset({"models", "search", "data_prep", "cluster"})
OURS = PACKAGES | {"episweep"}


def is_checkout(folder: Path) -> bool:
    """Whether the packages in this folder are episweep's, though perhaps not the installed copy."""
    return (folder / "episweep" / "_packages.py").is_file()


def clashes_in(folder: Path) -> list[Path]:
    """The modules there that Python would import in place of episweep's, with that folder on its path."""
    places = (folder / file for name in sorted(PACKAGES) for file in (f"{name}.py", f"{name}/__init__.py"))
    return [] if is_checkout(folder) else [place for place in places if place.is_file()]


def means_own(package: str, trees: Iterable[ast.Module]) -> bool:
    """Whether this code wants the project's own package of that name, given that there is one.

    Code may take `Head` from episweep's `models`, and then its trial ids must not depend on the project's.
    So it means its own only if it gets episweep under the name `episweep`, or asks for what episweep lacks.
    """
    used = {name for tree in trees for name in _dotted_names(tree)}
    wanted = [name for name in used if name.partition(".")[0] == package]
    uses_episweep = any(name.partition(".")[0] == "episweep" for name in used)
    return bool(wanted) and (uses_episweep or not all(map(is_in_episweep, wanted)))


@cache
def is_in_episweep(dotted: str) -> bool:
    try:
        pkgutil.resolve_name(dotted.removesuffix(".*"))
    except (ImportError, AttributeError, ValueError):
        return False
    return True


def _dotted_names(tree: ast.Module) -> Iterator[str]:
    """What it imports, and the attributes that it takes from a package that it imports whole."""
    whole: dict[str, str] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
            whole |= {alias.asname or alias.name: alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in whole:
            yield f"{whole[node.value.id]}.{node.attr}"
