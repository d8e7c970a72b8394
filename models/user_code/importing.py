"""Runs a user's method or metric from its source, apart from all other modules. Imports without torch."""

import builtins
import importlib
import importlib.abc
import importlib.util
import linecache
import re
import site
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, redirect_stdout
from functools import lru_cache
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from models.errors import ModelError
from models.user_code.name_clashes import PACKAGES, is_in_episweep
from models.user_code.source import Source

_LOCK = threading.RLock()
_OWN = "own_"
"""Goes before the name of a project's `models` or `search`, so that episweep's stay in `sys.modules`."""


def _apart(name: str) -> str:
    """The name under which a module or file of the user's is served."""
    return _OWN + name if re.split("[./]", name)[0] in PACKAGES else name


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Serves modules from a `Source` in place of the file system.

    Two versions of a method may meet in one worker, so its modules are in `sys.modules` only while one of
    them is being imported or run.
    """

    def __init__(self, source: Source) -> None:
        self._files = {_apart(file): text for file, text in source.files}
        self._tops = frozenset(map(_apart, source.top_modules))
        self._label = source.digest[:8]
        self._modules: dict[str, ModuleType] = {}

    def _file(self, module: str) -> str | None:
        stem = module.replace(".", "/")
        return next((file for file in (f"{stem}.py", f"{stem}/__init__.py") if file in self._files), None)

    def _is_package(self, module: str) -> bool:
        return any(file.startswith(module.replace(".", "/") + "/") for file in self._files)

    def _serves(self, module: str) -> bool:
        if module.partition(".")[0] not in self._tops:
            return False
        return self._file(module) is not None or self._is_package(module)

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not self._serves(fullname):
            return None
        return ModuleSpec(fullname, self, is_package=self._is_package(fullname))

    def exec_module(self, module: ModuleType) -> None:
        file = self._file(module.__name__)
        if file is not None:
            text, label = self._files[file], f"{self._label}/{file}"
            # Lets tracebacks show the lines on machines that do not have the file.
            linecache.cache[label] = (len(text), None, text.splitlines(keepends=True), label)
            # Its import statements come here whenever they run, also from inside a function.
            vars(module)["__builtins__"] = {**vars(builtins), "__import__": self._import}
            exec(compile(text, label, "exec"), vars(module))

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        if not level and _apart(name) != name and self._means_own(name, fromlist or ()):
            name = _apart(name)
        if not level and name.partition(".")[0] not in self._tops:
            return __import__(name, globals, locals, fromlist, level)
        with self.installed():
            return __import__(name, globals, locals, fromlist, level)

    def _means_own(self, name: str, fromlist: Sequence[str]) -> bool:
        """One file may take `Head` from episweep's `models`, and `models.net` from the project's."""
        if _apart(name).partition(".")[0] not in self._tops:
            return False
        if not all(is_in_episweep(f"{name}.{each}") for each in fromlist) or not is_in_episweep(name):
            return True
        if not self._serves(_apart(name)):
            return False
        with self.installed():
            own = __import__(_apart(name), fromlist=fromlist)
        return all(each == "*" or hasattr(own, each) for each in fromlist)

    def _take_out(self) -> dict[str, ModuleType]:
        """It looks through all the process's modules only for a package's, since each trial pays for that."""
        packages = tuple(f"{top}." for top in self._tops if self._is_package(top))
        inner = [name for name in list(sys.modules) if name.startswith(packages)] if packages else []
        near = [*(top for top in self._tops if top in sys.modules), *inner]
        return {name: sys.modules.pop(name) for name in near if self._serves(name)}

    @contextmanager
    def installed(self) -> Iterator[None]:
        # Not under the lock, which a running function holds while it waits for its own threads.
        if self in sys.meta_path:
            yield
            return
        with _LOCK:
            hidden = self._take_out()
            sys.modules.update(self._modules)
            sys.meta_path.insert(0, self)
            try:
                yield
            finally:
                sys.meta_path.remove(self)
                self._modules = self._take_out()
                sys.modules.update(hidden)


_importer = lru_cache(maxsize=32)(_Importer)


def importable(source: Source) -> AbstractContextManager[None]:
    """Inside it, the source's modules are found by their names, as in a script."""
    return _importer(source).installed()


def load_module(source: Source) -> ModuleType:
    try:
        with importable(source), printing_aside():
            return importlib.import_module(_apart(source.module))
    except SystemExit as error:
        raise ModelError(
            f"importing {source.attribute} ended the program; put what the script does when it is run "
            'under `if __name__ == "__main__":`'
        ) from error
    # The user's module may raise anything.
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        top = (error.name or "").partition(".")[0] if isinstance(error, ImportError) else ""
        if top in PACKAGES:
            cause += f". That `{top}` is episweep's; one of your own must lie beside this file or the study"
        raise ModelError(f"importing {source.attribute} failed: {cause}") from error


def loaded_modules(source: Source) -> dict[str, ModuleType]:
    """The copies of the user's modules that running this source has imported, by their names."""
    return dict(_importer(source)._modules)


@lru_cache(maxsize=32)
def load_class(source: Source) -> Any:
    """Runs the source, and gives the class or the function that it names."""
    module = load_module(source)
    if not hasattr(module, source.attribute):
        raise ModelError(f"the module has no class or function {source.attribute!r}")
    return getattr(module, source.attribute)


def untracked_modules(source: Source) -> list[tuple[str, Path]]:
    """The modules that it imports and that are neither in it nor installed libraries, with their places."""
    load_class(source)  # It may add to the path.
    found = []
    for name in sorted(source.other_imports):
        spec = (
            getattr(sys.modules[name], "__spec__", None)
            if name in sys.modules
            else importlib.util.find_spec(name)
        )
        places = (spec.submodule_search_locations or [spec.origin] * spec.has_location) if spec else []
        for place in (Path(str(each)).resolve() for each in list(places)[:1]):
            if not is_installed(place):
                found.append((name, place))
    return found


def is_installed(place: Path) -> bool:
    libraries = (*site.getsitepackages(), site.getusersitepackages())
    return any(place.resolve().is_relative_to(Path(library).resolve()) for library in libraries)


def printing_aside() -> AbstractContextManager[object]:
    """What a user's code prints must not land among the tables and predictions on standard output."""
    return redirect_stdout(sys.stderr)
