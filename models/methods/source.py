"""A user's method as source text, which travels to any worker and imports there. Imports without torch."""

import ast
import hashlib
import importlib
import importlib.abc
import importlib.util
import json
import linecache
import sys
import tokenize
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from models.errors import ModelError
from models.pinning import pinned

_ENTRY = "episweep_user_method"
"""The module name of a method in a lone file, whose own name may be taken or not be an identifier."""
_OURS = frozenset({"models", "search", "data_prep", "cluster"})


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


_READ: dict[tuple[str, Path], tuple[Source, dict[Path, tuple[int, int] | None]]] = {}


@pinned
def read_source(name: str, base: Path) -> Source:
    """The source that `FILE.py:Class` or `module:Class` names. Read again only if a file has changed."""
    known = _READ.get((name, base))
    if known and all(_stamp(path) == stamp for path, stamp in known[1].items()):
        return known[0]
    target, _, attribute = name.rpartition(":")
    module, paths = _lone_file(base / target) if target.endswith(".py") else _package(target, base)
    stamps = {path: _stamp(path) for path in paths.values()}
    source = Source(module, attribute, tuple(sorted((file, _text(path)) for file, path in paths.items())))
    _READ[name, base] = source, stamps
    return source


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
        raise ModelError(f"the method's file {path} cannot be read: {error}") from error


def _lone_file(path: Path) -> tuple[str, dict[str, Path]]:
    if not path.is_file():
        raise ModelError(f"the method's file {path} does not exist")
    return _ENTRY, _with_neighbours({f"{_ENTRY}.py": path}, path.parent)


def _package(module: str, base: Path) -> tuple[str, dict[str, Path]]:
    top = module.partition(".")[0]
    if not top.isidentifier() or top in _OURS:
        raise ModelError(f"method {module!r}: write FILE.py:Class, or module:Class for a package of your own")
    files = _files_of(top, base)
    if files:
        return module, _with_neighbours(files, base)
    spec = importlib.util.find_spec(top)
    for place in (spec.submodule_search_locations or [spec.origin or ""]) if spec else []:
        files |= _files_of(top, Path(place).parent)
    if not files:
        raise ModelError(f"the method's module {top!r} is neither in {base} nor installed")
    return module, files


def _files_of(top: str, root: Path) -> dict[str, Path]:
    """The Python files of a top-level module or package under this root."""
    lone = root / f"{top}.py"
    paths = [lone] if lone.is_file() else (root / top).rglob("*.py")
    return {path.relative_to(root).as_posix(): path for path in paths}


def _with_neighbours(files: dict[str, Path], root: Path) -> dict[str, Path]:
    """Adds the modules under `root` that these files import, and those that they import."""
    waiting = list(files.values())
    while waiting:
        for top in set(_imported(waiting.pop())) - _OURS - sys.stdlib_module_names:
            found = {file: path for file, path in _files_of(top, root).items() if file not in files}
            files |= found
            waiting += found.values()
    return files


def _imported(path: Path) -> Iterator[str]:
    try:
        tree = ast.parse(_text(path))
    except SyntaxError as error:
        raise ModelError(f"{path}, line {error.lineno}: {error.msg}") from error
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Serves modules from a `Source` in place of the file system."""

    def __init__(self, source: Source) -> None:
        self._files = dict(source.files)
        self._label = source.digest[:8]

    def _file(self, module: str) -> str | None:
        stem = module.replace(".", "/")
        return next((file for file in (f"{stem}.py", f"{stem}/__init__.py") if file in self._files), None)

    def _is_package(self, module: str) -> bool:
        return any(file.startswith(module.replace(".", "/") + "/") for file in self._files)

    def serves(self, module: str) -> bool:
        return self._file(module) is not None or self._is_package(module)

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return (
            ModuleSpec(fullname, self, is_package=self._is_package(fullname))
            if self.serves(fullname)
            else None
        )

    def exec_module(self, module: ModuleType) -> None:
        file = self._file(module.__name__)
        if file is not None:
            text, label = self._files[file], f"{self._label}/{file}"
            # Lets tracebacks show the lines on machines that do not have the file.
            linecache.cache[label] = (len(text), None, text.splitlines(keepends=True), label)
            exec(compile(text, label, "exec"), module.__dict__)


@lru_cache(maxsize=32)
def load_class(source: Source) -> Any:
    """Runs the source, and gives the class that it names."""
    importer = _Importer(source)
    # Two versions of a method may meet in one worker, so neither may stay in sys.modules.
    hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if importer.serves(name)}
    sys.meta_path.insert(0, importer)
    try:
        module = importlib.import_module(source.module)
    # The user's module may raise anything.
    except Exception as error:
        raise ModelError(
            f"importing the method {source.attribute} failed: {type(error).__name__}: {error}"
        ) from error
    finally:
        sys.meta_path.remove(importer)
        for name in [name for name in sys.modules if importer.serves(name)]:
            del sys.modules[name]
        sys.modules.update(hidden)
    if not hasattr(module, source.attribute):
        raise ModelError(f"the method's module has no class {source.attribute!r}")
    return getattr(module, source.attribute)
