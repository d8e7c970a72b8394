"""The studies that ship with the package."""

from pathlib import Path

_FOLDER = Path(__file__).parents[1] / "studies"


def shipped_studies() -> dict[str, Path]:
    """Each study's file, by its name."""
    return {path.stem: path for path in sorted(_FOLDER.glob("*.yaml"))}
