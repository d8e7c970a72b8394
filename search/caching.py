"""Where the cache lies. Each entry is a folder, with a line that says what it holds."""

import os
from pathlib import Path

ABOUT = "recipe.txt"


def cache_root() -> Path:
    if given := os.environ.get("EPISWEEP_CACHE"):
        return Path(given).expanduser().resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "episweep"


def entries_folder() -> Path:
    return cache_root() / "features-1"
