"""A user's method or metric as source text, which imports on any worker. Imports without torch."""

import ast
import hashlib
import importlib.util
import json
import sys
import tokenize
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from models.errors import ModelError
from models.pinning import pinned
from models.user_code import interactive
from models.user_code.name_clashes import OURS, PACKAGES, is_checkout, means_own

_ENTRY = "episweep_user_method"
"""The module name of a method in a lone file, whose own name may be taken or not be an identifier."""


@dataclass(frozen=True)
class Source:
    """The module that holds a method's class, and the user's modules that it needs."""

    module: str
    attribute: str
    files: tuple[tuple[str, str], ...]
    """Each file's path under an import root, and its text."""

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps([self.module, self.attribute, self.files]).encode()).hexdigest()

    @property
    def top_modules(self) -> frozenset[str]:
        return frozenset(file.partition("/")[0].removesuffix(".py") for file, _ in self.files)

    @property
    def other_imports(self) -> set[str]:
        """The top-level modules that it imports, but for its own, episweep's and the standard library's."""
        trees = [_parsed(text, file) for file, text in self.files]
        named = {name for tree in trees for name in (*_imported(tree), *_imported_by_call(tree)) if name}
        return named - self.top_modules - OURS - sys.stdlib_module_names


_READ: dict[tuple[str, Path], tuple[Source, dict[Path, tuple[int, int] | None]]] = {}


@pinned
def read_source(name: str, base: Path) -> Source:
    """The source that `FILE.py:Class` or `module:Class` names. Read again only if a file has changed."""
    target, _, attribute = name.rpartition(":")
    if target == interactive.MAIN:
        return _of_this_process(attribute, base)
    known = _READ.get((name, base))
    if known and all(_stamp(path) == stamp for path, stamp in known[1].items()):
        return known[0]
    module, paths = _lone_file(base / target, base) if target.endswith(".py") else _package(target, base)
    stamps = {path: _stamp(path) for path in paths.values()}
    source = Source(module, attribute, tuple(sorted((file, _text(path)) for file, path in paths.items())))
    _READ[name, base] = source, stamps
    return source


def _of_this_process(attribute: str, base: Path) -> Source:
    text, script = interactive.module_text(attribute), interactive.namespace().get("__file__")
    root = Path(script).absolute().parent if script else base
    paths = _with_neighbours({}, root, base, _parsed(text, attribute))
    files = {f"{_ENTRY}.py": text} | {file: _text(path) for file, path in paths.items()}
    return Source(_ENTRY, attribute, tuple(sorted(files.items())))


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def _text(path: Path) -> str:
    try:
        with tokenize.open(path) as stream:
            return stream.read()
    except (OSError, SyntaxError, UnicodeError) as error:
        raise ModelError(f"the file {path} cannot be read: {error}") from error


def _lone_file(path: Path, base: Path) -> tuple[str, dict[str, Path]]:
    if not path.is_file():
        raise ModelError(f"the file {path} does not exist")
    return _ENTRY, _with_neighbours({f"{_ENTRY}.py": path}, path.parent, base)


def _package(module: str, base: Path) -> tuple[str, dict[str, Path]]:
    top = module.partition(".")[0]
    is_own = top in PACKAGES and not is_checkout(base) and _files_of(top, base)
    if not top.isidentifier() or (top in OURS and not is_own):
        raise ModelError(f"{module!r}: write FILE.py:NAME, or module:NAME for a package of your own")
    files = _files_of(top, base)
    if files:
        return module, _with_neighbours(files, base, base)
    spec = importlib.util.find_spec(top)
    for place in (spec.submodule_search_locations or [spec.origin or ""]) if spec else []:
        files |= _files_of(top, Path(place).parent)
    if not files:
        raise ModelError(f"the module {top!r} is neither in {base} nor installed")
    return module, files


def _files_of(top: str, root: Path) -> dict[str, Path]:
    """The Python files of a top-level module or package under this root."""
    lone = root / f"{top}.py"
    paths = [lone] if lone.is_file() else (root / top).rglob("*.py")
    return {path.relative_to(root).as_posix(): path for path in paths}


def _with_neighbours(files: dict[str, Path], root: Path, base: Path, *typed: ast.Module) -> dict[str, Path]:
    """Adds the modules under `root` that these files and `typed` import, and those that they import.

    A package with the name of one of episweep's may lie in `base` too: no path could lead to it.
    """
    trees, waiting = list(typed), list(files.values())
    while True:
        trees += [_parsed(_text(path), path) for path in waiting]
        tops = {top for tree in trees for top in _imported(tree)} - sys.stdlib_module_names
        found = {file: path for top in tops - OURS for file, path in _files_of(top, root).items()}
        for top in tops & PACKAGES:
            places = (_files_of(top, place) for place in (root, base) if not is_checkout(place))
            if (own := next(filter(None, places), None)) and means_own(top, trees):
                found |= own
        waiting = [path for file, path in found.items() if file not in files]
        files = found | files
        if not waiting:
            return files


def _parsed(text: str, path: Path | str) -> ast.Module:
    try:
        return ast.parse(text)
    except SyntaxError as error:
        raise ModelError(f"{path}, line {error.lineno}: {error.msg}") from error


def _imported(tree: ast.Module) -> Iterator[str]:
    """The top-level modules that its import statements name."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def _imported_by_call(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.Call(func=function, args=[ast.Constant(value=str(name)), *_]):
                if ast.unparse(function).endswith(("import_module", "__import__")):
                    yield name.partition(".")[0]
