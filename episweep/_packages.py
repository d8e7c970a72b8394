"""Keeps the names of episweep's four packages apart from a project's modules of the same names."""

import sys
import warnings
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

PACKAGES = ("search", "models", "data_prep", "cluster")
_ROOT = Path(__file__).resolve().parents[1]
_WAY_OUT = (
    "Rename yours, or keep it out of this process: name your code in the study, as in "
    "`method: ./head.py:MyHead`, where it may import your `{name}`. The `episweep` command always works."
)


class _Finder:
    """Finds episweep's packages whatever comes first on the path."""

    def __init__(self) -> None:
        self.hidden: dict[str, Path] = {}
        """The project's modules that lost their names."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in PACKAGES:
            return PathFinder.find_spec(name, [str(_ROOT)])
        top = name.partition(".")[0]
        if top not in PACKAGES or PathFinder.find_spec(name, path):
            return None
        if place := self.hidden.get(top) or _folder_with(name):
            raise ImportError(
                f"cannot import {name}: in this process `{top}` is episweep's package, and not "
                f"{place}. {_WAY_OUT.format(name=top)}",
                name=name,
            )
        return None


_FINDER = _Finder()


def _folder_with(module: str) -> Path | None:
    """A folder with no `__init__.py` loses its name to any installed package, wherever it is on the path."""
    top, *inner = module.split(".")
    folders = (Path(entry, top).absolute() for entry in sys.path)
    return next((folder for folder in folders if PathFinder.find_spec(inner[0], [str(folder)])), None)


def claim() -> None:
    """From now on, the four names mean episweep's packages in this process."""
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


def claim_for_calls() -> None:
    """The same in the user's own process, whose code may want one of those names too."""
    if _FINDER in sys.meta_path:
        return
    for name in PACKAGES:
        if place := _foreign(name, getattr(sys.modules.get(name), "__spec__", None)):
            raise ImportError(
                f"episweep's Python calls need its own package `{name}`, but this process has imported "
                f"{place} under that name. {_WAY_OUT.format(name=name)}",
                name=name,
            )
    script = Path(getattr(sys.modules.get("__main__"), "__file__", "")).resolve()
    for name in PACKAGES:
        spec = PathFinder.find_spec(name)
        # Without an `__init__.py` a folder is more likely to hold checkpoints than code.
        if spec and spec.origin and (place := _foreign(name, spec)) and place != script:
            _FINDER.hidden[name] = place
    claim()
    for name, place in _FINDER.hidden.items():
        warnings.warn(
            f"from here on `import {name}` gives episweep's package, and not {place}. "
            f"If this process needs yours: {_WAY_OUT.format(name=name)}",
            stacklevel=3,
        )


def _foreign(name: str, spec: ModuleSpec | None) -> Path | None:
    """Where the module lies, unless it is episweep's. A clone beside an install counts as episweep's."""
    found = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
    if not found:
        return None
    place = Path(found).resolve()
    is_ours = place.name == name and (place.parent / "episweep" / Path(__file__).name).is_file()
    return None if is_ours else place
